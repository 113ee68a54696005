// Package faults records the requests that a client makes and lets a test disturb them.
package faults

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
)

// Request is the record of one request.
type Request struct {
	Method string
	Path   string
	Query  url.Values
	// Accept tells, among other things, whether only metadata was asked for.
	Accept string
	DryRun bool
	// Write says that the request can change the cluster: it is no read, no dry run and no access review.
	Write bool
	Watch bool
}

// String returns the method, path and query.
func (r Request) String() string {
	return strings.TrimSuffix(r.Method+" "+r.Path+"?"+r.Query.Encode(), "?")
}

// Describe classifies a request.
func Describe(req *http.Request) Request {
	q := req.URL.Query()
	r := Request{
		Method: req.Method, Path: req.URL.Path, Query: q, Accept: req.Header.Get("Accept"),
		DryRun: q.Has("dryRun"), Watch: q.Get("watch") == "true" || q.Get("watch") == "1",
	}
	if req.Method == http.MethodDelete && req.GetBody != nil {
		r.DryRun = r.DryRun || deleteIsDryRun(req)
	}
	review := strings.HasPrefix(r.Path, "/apis/authorization.k8s.io/") || strings.HasPrefix(r.Path, "/apis/authentication.k8s.io/")
	r.Write = req.Method != http.MethodGet && req.Method != http.MethodHead && !r.DryRun && !review
	return r
}

// Hook stands between the client and the server. It may answer itself, or pass the request on to next.
// It is called concurrently.
type Hook func(req *http.Request, next http.RoundTripper) (*http.Response, error)

// Transport records and intercepts the requests of every client made from its configuration.
type Transport struct {
	mu       sync.Mutex
	requests []Request
	hooks    []*Hook
}

// Wrap returns a copy of cfg whose requests go through a new Transport.
func Wrap(cfg *rest.Config, hooks ...Hook) (*rest.Config, *Transport) {
	t := &Transport{}
	for _, h := range hooks {
		t.Intercept(h)
	}
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) { return t.send(req, next) })
	})
	return cfg, t
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (t *Transport) send(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	record := Describe(req)
	t.mu.Lock()
	t.requests = append(t.requests, record)
	for _, hook := range slices.Backward(t.hooks) {
		inner := next
		next = roundTripper(func(req *http.Request) (*http.Response, error) { return (*hook)(req, inner) })
	}
	t.mu.Unlock()
	return next.RoundTrip(req)
}

// Intercept adds a hook, nearer to the server than those before it, and returns a function that removes it.
func (t *Transport) Intercept(h Hook) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hooks = append(t.hooks, &h)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.hooks = slices.DeleteFunc(t.hooks, func(other *Hook) bool { return other == &h })
	}
}

// Requests returns what the client has attempted since the last Reset, in order, whatever the hooks made of it.
func (t *Transport) Requests() []Request {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.requests)
}

// Writes returns the Requests that are writes.
func (t *Transport) Writes() []Request {
	return slices.DeleteFunc(t.Requests(), func(r Request) bool { return !r.Write })
}

// Reset forgets the requests so far. The hooks stay.
func (t *Transport) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests = nil
}

// Record reports whether the request is for davit's own records, when those are in Secrets.
// davit never POSTs any other Secret but in a dry run.
func (r Request) Record() bool {
	all := strings.HasSuffix(r.Path, "/secrets")
	return strings.Contains(r.Path, "/secrets/davit.") || (all && r.Method == http.MethodPost && !r.DryRun) ||
		(all && strings.Contains(r.Query.Get("labelSelector"), "davit.dev/bucket"))
}
