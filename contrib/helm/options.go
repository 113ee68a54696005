package helm

import (
	"net/http"

	"github.com/davit/davit/contrib/internal/oci"
	"github.com/davit/davit/contrib/isolate"
)

// Option configures a chart source.
type Option func(*options)

type options struct {
	repository  string
	version     string
	prereleases bool
	subNotes    bool
	access      oci.Access
	signatures
	keeping
	// limits is nil for rendering in this process.
	limits *isolate.Limits

	config           Config
	repositories     []Repository
	dependencyUpdate bool
	cacheDir         string
	downloads        downloads
	postRenderer     postRenderer
}

func collect(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithRepository makes the location the name of a chart in the repository at url, like helm's --repo.
// With [WithConfig], url may be @REPO.
func WithRepository(url string) Option { return func(o *options) { o.repository = url } }

// WithVersion asks for a version, such as "1.4.2", or the newest that meets a constraint, such as "^1.4".
// The default is the newest version. A folder or archive of another version is refused.
func WithVersion(constraint string) Option { return func(o *options) { o.version = constraint } }

// WithPrereleases lets pre-releases, such as 2.0.0-rc.1, count as the newest version or meet a constraint.
func WithPrereleases(on bool) Option { return func(o *options) { o.prereleases = on } }

// WithCredentials logs in to the registry or repository, in place of Docker's credentials.
// With an empty username, the password is a bearer token. They are sent to no other host.
func WithCredentials(username, password string) Option {
	return func(o *options) { o.access.Username, o.access.Password = username, password }
}

// WithPlainHTTP reaches an OCI registry without TLS.
func WithPlainHTTP(on bool) Option { return func(o *options) { o.access.PlainHTTP = on } }

// WithTransport sends downloads through t, for a private certificate authority, a client certificate or a proxy.
func WithTransport(t http.RoundTripper) Option { return func(o *options) { o.access.Transport = t } }

// WithIsolation renders in a child process, which ends with the context or at one of the limits. Without it nothing
// can stop a template, and one that takes all memory or calls itself through tpl ends the program.
func WithIsolation(limits isolate.Limits) Option { return func(o *options) { o.limits = &limits } }

// WithSubNotes adds the notes of sub-charts after the chart's own.
func WithSubNotes(on bool) Option { return func(o *options) { o.subNotes = on } }
