package s3

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cleanEnvironment hides the user's own AWS settings.
func cleanEnvironment(t *testing.T) (credentialsFile string) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	credentialsFile = filepath.Join(t.TempDir(), "credentials")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", credentialsFile)
	return credentialsFile
}

func TestParseURL(t *testing.T) {
	cleanEnvironment(t)
	parses := func(text string, want location) {
		t.Helper()
		got, err := parseURL(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	parses("s3://records", location{bucket: "records", host: "s3.amazonaws.com", secure: true})
	parses("s3://id:a%2Fb@records/a/b%40c/?endpoint=localhost:9000&plain-http=true&region=eu",
		location{bucket: "records", prefix: "a/b@c/", host: "localhost:9000", region: "eu", user: url.UserPassword("id", "a/b")})
	t.Setenv("AWS_ENDPOINT_URL", "http://localhost:1/")
	t.Setenv("AWS_DEFAULT_REGION", "one")
	parses("s3://records/", location{bucket: "records", host: "localhost:1", region: "one"})
	t.Setenv("AWS_ENDPOINT_URL_S3", "https://localhost:2")
	t.Setenv("AWS_REGION", "two")
	parses("s3://records", location{bucket: "records", host: "localhost:2", region: "two", secure: true})
	parses("s3://records?endpoint=localhost:3&region=three", location{bucket: "records", host: "localhost:3", region: "three", secure: true})
}

func TestBadURLsHideTheSecret(t *testing.T) {
	cleanEnvironment(t)
	for text, want := range map[string]string{
		"s3://id:hunter2/x@records":                          "percent-encode",
		"s3://id:/hunter2@records":                           "percent-encode",
		"s3://id:12?hunter2@records":                         "percent-encode",
		"s3://id:hunter2%zz@records":                         "percent-encode",
		"s3://records?endpoint=http://id:hunter2@localhost":  "percent-encode",
		"s3://records?endpoint=id:hunter2%40localhost":       "the endpoint must be",
		"s3://records?endpoint=localhost/hunter2":            "the endpoint must be",
		"s3://records?secret=hunter2":                        "only parameters",
		"s3://records?region=a&region=b":                     "only parameters",
		"s3://records?plain-http=hunter2":                    "true or false",
		"s3://records?plain-http=1&endpoint=https://example": "contradicts",
		"s3://id:hunter2@/prefix":                            "s3://BUCKET/PREFIX",
		"https://id:hunter2@records":                         "malformed",
		"file://records":                                     "s3://BUCKET/PREFIX",
		"s3://records/a/../b":                                "no part of the prefix",
		"s3://records/a//b":                                  "no part of the prefix",
		"s3://records/a%0Ab":                                 "printable",
	} {
		_, err := parseURL(text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestFindCredentials(t *testing.T) {
	file := cleanEnvironment(t)
	finds := func(user *url.Userinfo, want string) {
		t.Helper()
		c, err := findCredentials(user)
		require.NoError(t, err)
		v, err := c.GetWithContext(nil)
		require.NoError(t, err)
		assert.Equal(t, want, v.AccessKeyID+":"+v.SecretAccessKey)
	}
	require.NoError(t, os.WriteFile(file, []byte("[default]\nhunter2\n"), 0o600))
	_, err := findCredentials(nil)
	require.ErrorContains(t, err, "no credentials")
	assert.NotContains(t, err.Error(), "hunter2")
	_, err = findCredentials(url.User("id"))
	assert.ErrorContains(t, err, "ACCESS_KEY:SECRET_KEY")

	require.NoError(t, os.WriteFile(file, []byte("[team]\naws_access_key_id=file\naws_secret_access_key=1\n"), 0o600))
	t.Setenv("AWS_PROFILE", "team")
	finds(nil, "file:1")
	t.Setenv("AWS_ACCESS_KEY_ID", "env")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "2")
	finds(nil, "env:2")
	finds(url.UserPassword("url", "3"), "url:3")
}
