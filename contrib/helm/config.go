package helm

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"helm.sh/helm/v4/pkg/helmpath"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/oci"
)

// Config names the files of Helm's own configuration. A name that is empty, or of no file, stands for an empty file.
type Config struct {
	// RepositoryFile is what helm repo add writes.
	RepositoryFile string
	// RegistryFile is what helm registry login writes.
	RegistryFile string
}

// UserConfig returns the files that the helm command would use in this process's environment. It reads neither.
func UserConfig() Config {
	return Config{
		RepositoryFile: cmp.Or(os.Getenv("HELM_REPOSITORY_CONFIG"), helmpath.ConfigPath("repositories.yaml")),
		RegistryFile:   cmp.Or(os.Getenv("HELM_REGISTRY_CONFIG"), helmpath.ConfigPath("registry", "config.json")),
	}
}

// WithConfig lets a location be REPO/CHART and a repository @REPO, and tries Helm's login to a registry before Docker's.
// A repository's password and TLS settings are used for its own host only. The files are read when they are needed.
func WithConfig(c Config) Option {
	return func(o *options) { o.config, o.access.Logins = c, c.RegistryFile }
}

// Detect reports whether location is REPO/CHART for one of the repositories. As in Helm, a path that exists is not.
func (c Config) Detect(location string) (bool, error) {
	parts := regexp.MustCompile(`^([^./][^/]*)/[^/]+$`).FindStringSubmatch(location)
	if _, err := os.Stat(location); parts == nil || !errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	found, err := c.find("@" + parts[1])
	return found != nil, err
}

// namedRepository is an entry of the repository file.
type namedRepository struct {
	Name, URL, Username, Password string
	CertFile, KeyFile, CAFile     string
	Insecure                      bool `json:"insecure_skip_tls_verify"`
}

// aliasOf returns the name in @NAME or alias:NAME.
func aliasOf(repository string) (string, bool) {
	if name, ok := strings.CutPrefix(repository, "@"); ok {
		return name, true
	}
	return strings.CutPrefix(repository, "alias:")
}

// find returns the entry for an alias or a URL, or nil.
func (c Config) find(repository string) (*namedRepository, error) {
	f, err := os.Open(c.RepositoryFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := archive.ReadAll(f)
	if err == nil {
		err = checkText(data)
	}
	if err != nil {
		return nil, errors.Wrap(err, c.RepositoryFile)
	}
	var file struct{ Repositories []namedRepository }
	if aliased(data) > maxTextBytes || yaml.Unmarshal(data, &file) != nil {
		// The parser's error may quote a password.
		return nil, invalid(errors.Errorf("%s is not a list of repositories as helm repo add writes it", c.RepositoryFile))
	}
	name, isAlias := aliasOf(repository)
	i := slices.IndexFunc(file.Repositories, func(r namedRepository) bool {
		return isAlias && r.Name == name || strings.TrimRight(r.URL, "/") == strings.TrimRight(repository, "/")
	})
	if i < 0 {
		return nil, nil
	}
	return &file.Repositories[i], nil
}

// configured returns o with its repository's URL, login and TLS settings as the repository file has them, and
// a function that closes its connections. Credentials that o has are kept.
func (o options) configured() (_ options, closeIdle func(), _ error) {
	entry, err := o.config.find(o.repository)
	name, isAlias := aliasOf(o.repository)
	switch {
	case err != nil:
		return o, nil, err
	case entry == nil && isAlias && o.config.RepositoryFile == "":
		return o, nil, invalid(errors.Errorf("repository %q has no URL, since Helm's configuration was not asked for", name))
	case entry == nil && isAlias:
		return o, nil, invalid(errors.Errorf("%s has no repository %q: run helm repo add", o.config.RepositoryFile, name))
	case entry == nil:
		return o, func() {}, nil
	}
	if o.repository = entry.URL; o.access.Username == "" && o.access.Password == "" {
		o.access.Username, o.access.Password = entry.Username, entry.Password
	}
	o.access.Transport, closeIdle, err = entry.transport(o.access.Transport)
	return o, closeIdle, errors.Wrapf(err, "%s: repository %q", o.config.RepositoryFile, entry.Name)
}

// transport returns base, which may be nil, with the entry's TLS settings for the entry's host.
func (r *namedRepository) transport(base http.RoundTripper) (_ http.RoundTripper, closeIdle func(), _ error) {
	others, isPlain := base.(*http.Transport)
	if r.CAFile == "" && r.CertFile == "" && !r.Insecure || base != nil && !isPlain {
		return base, func() {}, nil
	}
	origin, err := parseURL(r.URL)
	if err != nil {
		return nil, nil, err
	}
	if base == nil {
		others = oci.NewTransport()
	}
	t := byOrigin{origin: origin, own: others.Clone(), others: others.Clone()}
	config := cmp.Or(t.own.TLSClientConfig, &tls.Config{MinVersion: tls.VersionTLS12})
	config.InsecureSkipVerify = config.InsecureSkipVerify || r.Insecure
	if r.CAFile != "" {
		pem, err := os.ReadFile(r.CAFile)
		if err != nil {
			return nil, nil, err
		}
		if config.RootCAs = cmp.Or(config.RootCAs, x509.NewCertPool()).Clone(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, nil, invalid(errors.Errorf("%s holds no certificate in PEM form", r.CAFile))
		}
	}
	if r.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(r.CertFile, r.KeyFile)
		if err != nil {
			return nil, nil, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	t.own.TLSClientConfig = config
	return t, func() { t.own.CloseIdleConnections(); t.others.CloseIdleConnections() }, nil
}

// byOrigin has one transport for an origin, and one for wherever an index or a redirect leads from there.
type byOrigin struct {
	origin      *url.URL
	own, others *http.Transport
}

func (t byOrigin) RoundTrip(req *http.Request) (*http.Response, error) {
	if sameOrigin(req.URL, t.origin) {
		return t.own.RoundTrip(req)
	}
	return t.others.RoundTrip(req)
}
