// Package oci pulls artifacts from OCI registries, with their digests checked.
package oci

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/pkg/errors"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"oras.land/oras-go/v2/registry/remote/retry"
)

// Access says how to reach a server. The zero value uses HTTPS and Docker's credentials.
type Access struct {
	// Username and Password take priority over Docker's credentials. A password alone is a bearer token.
	Username, Password string
	PlainHTTP          bool
	// Transport is optional.
	Transport http.RoundTripper
}

// RoundTripper returns a transport that retries passing failures, and a function that closes its connections.
func (a Access) RoundTripper() (http.RoundTripper, func()) {
	if a.Transport != nil {
		return retry.NewTransport(a.Transport), func() {}
	}
	// A transport of our own, so that no idle connection outlives the pull.
	own := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		ForceAttemptHTTP2:     true,
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: time.Minute,
	}
	return retry.NewTransport(own), own.CloseIdleConnections
}

func (a Access) credential(host string) auth.CredentialFunc {
	switch {
	case a.Username != "":
		return auth.StaticCredential(host, auth.Credential{Username: a.Username, Password: a.Password})
	case a.Password != "":
		return auth.StaticCredential(host, auth.Credential{AccessToken: a.Password})
	}
	// Docker's configuration is read only when a registry asks who is calling.
	return func(ctx context.Context, host string) (auth.Credential, error) {
		store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
		if err != nil {
			if !hasDockerConfigDir() {
				return auth.EmptyCredential, nil
			}
			return auth.EmptyCredential, errors.Wrap(err, "read Docker's credentials")
		}
		return credentials.Credential(store)(ctx, host)
	}
}

// hasDockerConfigDir is false for a process with no home, as in many containers, which can still pull anonymously.
func hasDockerConfigDir() bool {
	_, err := os.UserHomeDir()
	return err == nil || os.Getenv("DOCKER_CONFIG") != ""
}
