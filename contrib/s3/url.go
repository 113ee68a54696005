package s3

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/pkg/errors"
)

const maxPrefixSize = 512

// location is what a URL and the environment say.
type location struct {
	bucket string
	// prefix is empty or ends in a slash.
	prefix       string
	host, region string
	secure       bool
	user         *url.Userinfo
}

// parseURL quotes no part of the URL in its errors: in a malformed one, any part may be a secret.
func parseURL(text string) (location, error) {
	u, err := url.Parse(text)
	beforeAt := strings.TrimPrefix(text[:max(0, strings.LastIndex(text, "@"))], "s3://")
	if err != nil || strings.Contains(text, "#") || strings.Contains(u.Host, ":") || strings.ContainsAny(beforeAt, "/?@") {
		return location{}, errors.New("it is malformed: percent-encode special characters in the secret key, such as / and @, " +
			"and name a server with ?endpoint=")
	}
	if u.Scheme != "s3" || s3utils.CheckValidBucketName(u.Host) != nil {
		return location{}, errors.New("it must be s3://BUCKET/PREFIX, with a valid bucket name")
	}
	query, err := url.ParseQuery(u.RawQuery)
	for name, values := range query {
		if name != "endpoint" && name != "region" && name != "plain-http" || len(values) > 1 {
			err = errors.New("unknown or repeated")
		}
	}
	if err != nil {
		return location{}, errors.New("its only parameters are endpoint, region and plain-http, each at most once")
	}
	l := location{
		bucket: u.Host, user: u.User,
		region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
	}
	if l.prefix, err = parsePrefix(u.Path); err != nil {
		return location{}, err
	}
	l.host, l.secure, err = parseEndpoint(query)
	return l, err
}

func parsePrefix(path string) (string, error) {
	prefix := strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/")
	if prefix == "" {
		return "", nil
	}
	if len(prefix) > maxPrefixSize || !utf8.ValidString(prefix) || strings.ContainsFunc(prefix, unicode.IsControl) {
		return "", errors.Errorf("the prefix must be printable text of at most %d bytes", maxPrefixSize)
	}
	for part := range strings.SplitSeq(prefix, "/") {
		// Some servers clean such paths, and two prefixes would become one.
		if part == "" || part == "." || part == ".." {
			return "", errors.New(`no part of the prefix may be empty, "." or ".."`)
		}
	}
	return prefix + "/", nil
}

func parseEndpoint(query url.Values) (host string, secure bool, err error) {
	plain, err := strconv.ParseBool(cmp.Or(query.Get("plain-http"), "false"))
	if err != nil {
		return "", false, errors.New("plain-http must be true or false")
	}
	endpoint := cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "s3.amazonaws.com")
	switch {
	case strings.Contains(endpoint, "://"):
	case plain:
		endpoint = "http://" + endpoint
	default:
		endpoint = "https://" + endpoint
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" ||
		!strings.EqualFold(u.Scheme+"://"+u.Host, strings.TrimSuffix(endpoint, "/")) {
		return "", false, errors.New("the endpoint must be HOST[:PORT], with or without http:// or https://, and nothing more")
	}
	if plain && u.Scheme == "https" {
		return "", false, errors.New("plain-http contradicts an https:// endpoint")
	}
	return u.Host, u.Scheme == "https", nil
}

// findCredentials looks in the URL, the environment and the credentials file. It never asks an instance's
// metadata service: nobody should be given the machine's own role by default.
func findCredentials(user *url.Userinfo) (*credentials.Credentials, error) {
	if user != nil {
		secret, _ := user.Password()
		if user.Username() == "" || secret == "" {
			return nil, errors.New("credentials in the URL must be ACCESS_KEY:SECRET_KEY")
		}
		return credentials.NewStaticV4(user.Username(), secret, ""), nil
	}
	sources := []*credentials.Credentials{credentials.NewEnvAWS()}
	file := os.Getenv("AWS_SHARED_CREDENTIALS_FILE")
	if home, err := os.UserHomeDir(); file == "" && err == nil {
		file = filepath.Join(home, ".aws", "credentials")
	}
	if file != "" {
		sources = append(sources, credentials.NewFileAWSCredentials(file, ""))
	}
	for _, source := range sources {
		// The error is dropped because it can quote a line of the file.
		if v, err := source.GetWithContext(nil); err == nil && v.AccessKeyID != "" && v.SecretAccessKey != "" {
			return source, nil
		}
	}
	return nil, errors.Errorf("no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in the profile %q of %s",
		cmp.Or(os.Getenv("AWS_PROFILE"), "default"), cmp.Or(file, "the AWS credentials file"))
}
