package timoni

import (
	"net/http"

	"github.com/davit/davit/contrib/cosign"
	"github.com/davit/davit/contrib/internal/oci"
	"github.com/davit/davit/contrib/isolate"
)

// Option configures a module source. An empty string leaves the default, so flags map straight onto options.
type Option func(*options)

type options struct {
	version, digest, pkg string
	cache                oci.Cache
	access               oci.Access
	// cosign is nil unless a signature is asked for.
	cosign *cosign.Policy
	// limits is nil for evaluating in this process.
	limits *isolate.Limits
	// variables are for a bundle.
	variables []string
}

func collect(opts []Option) options {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithIsolation evaluates CUE in a child process, which ends with the context or at one of the limits. Without it
// nothing can stop an evaluation, and one that takes all memory ends the program.
func WithIsolation(limits isolate.Limits) Option { return func(o *options) { o.limits = &limits } }

// WithVersion names the tag to pull, "latest" by default, or a digest as "@sha256:...".
// For a folder it is the version that the module is told it has, "0.0.0-devel" by default.
func WithVersion(version string) Option { return func(o *options) { o.version = version } }

// WithDigest refuses the artifact unless its digest is this one, such as "sha256:...".
func WithDigest(digest string) Option { return func(o *options) { o.digest = digest } }

// WithCosign refuses a module unless it is pulled from an OCI registry, and has the signature that policy asks for.
func WithCosign(policy cosign.Policy) Option { return func(o *options) { o.cosign = &policy } }

// WithPackage names the CUE package to build. The default, "main", is at the module's root;
// any other is in the folder of its name.
func WithPackage(name string) Option { return func(o *options) { o.pkg = name } }

// WithCache keeps pulled layers in dir, which processes may share. A tag is still resolved each time,
// and a cached layer is checked against its digest. By default nothing is written to disk.
func WithCache(dir string) Option { return func(o *options) { o.cache = oci.Cache(dir) } }

// WithCredentials logs in to the registry, in place of Docker's credentials.
// With an empty username, the password is a bearer token.
func WithCredentials(username, password string) Option {
	return func(o *options) { o.access.Username, o.access.Password = username, password }
}

// WithPlainHTTP reaches the registry without TLS.
func WithPlainHTTP(on bool) Option { return func(o *options) { o.access.PlainHTTP = on } }

// WithTransport sends pulls through t, for a private certificate authority, a client certificate or a proxy.
func WithTransport(t http.RoundTripper) Option { return func(o *options) { o.access.Transport = t } }
