// Package oci pulls artifacts from OCI registries, with their digests checked.
package oci

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/pkg/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/davit/davit/contrib/internal/archive"
)

// Access says how to reach a server. The zero value uses HTTPS and Docker's credentials.
type Access struct {
	// Username and Password take priority over Docker's credentials. A password alone is a bearer token.
	Username, Password string
	PlainHTTP          bool
	// Transport is optional.
	Transport http.RoundTripper
}

// RoundTripper returns a transport that retries passing failures and refuses a reply over [archive.MaxSize],
// and a function that closes its connections.
func (a Access) RoundTripper() (http.RoundTripper, func()) {
	base, closeIdle := a.Transport, func() {}
	if base == nil {
		// A transport of our own, so that no idle connection outlives the pull.
		own := &http.Transport{
			Proxy:                 http.ProxyFromEnvironment,
			DialContext:           (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			ForceAttemptHTTP2:     true,
			TLSHandshakeTimeout:   30 * time.Second,
			ResponseHeaderTimeout: time.Minute,
		}
		base, closeIdle = own, own.CloseIdleConnections
	}
	policy := &retry.GenericPolicy{Retryable: passing, Backoff: retry.DefaultBackoff, MaxWait: 10 * time.Second, MaxRetry: 5}
	return &retry.Transport{Base: whole{base}, Policy: func() retry.Policy { return policy }}, closeIdle
}

// passing adds the ways to lose a connection that oras does not know.
func passing(resp *http.Response, err error) (bool, error) {
	if errors.Is(err, io.EOF) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) {
		return true, nil
	}
	return retry.DefaultPredicate(resp, err)
}

// whole reads each reply to its end, so that one that is cut short is retried like one that never came.
type whole struct{ next http.RoundTripper }

func (w whole) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	data, err := archive.ReadAll(resp.Body)
	_ = resp.Body.Close()
	if err != nil {
		return nil, err
	}
	resp.Body = io.NopCloser(bytes.NewReader(data))
	return resp, nil
}
