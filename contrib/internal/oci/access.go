// Package oci pulls artifacts from OCI registries, with their digests checked.
package oci

import (
	"net/http"
	"time"

	"oras.land/oras-go/v2/registry/remote/retry"
)

// Access says how to reach a server. The zero value uses HTTPS and Docker's credentials.
type Access struct {
	// Username and Password take priority over Docker's credentials. A password alone is a bearer token.
	Username, Password string
	// Logins optionally names a file like Docker's config.json, whose login is tried before Docker's.
	Logins    string
	PlainHTTP bool
	// Transport is optional.
	Transport http.RoundTripper
}

// RoundTripper returns a transport that retries passing failures and refuses a reply over [archive.MaxSize],
// and a function that closes its connections.
func (a Access) RoundTripper() (http.RoundTripper, func()) {
	base, closeIdle := a.Transport, func() {}
	if base == nil {
		own := NewTransport() // so that no idle connection outlives the pull
		base, closeIdle = own, own.CloseIdleConnections
	}
	return &retry.Transport{Base: &attempts{next: base, patience: patience}, Policy: func() retry.Policy { return policy{} }}, closeIdle
}

// NewTransport returns the transport of an Access that has none.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 30 * time.Second,
		// A ping finds a dead connection, on which HTTP/2 would make every further attempt.
		HTTP2: &http.HTTP2Config{SendPingTimeout: patience / 2, PingTimeout: patience / 2},
	}
}
