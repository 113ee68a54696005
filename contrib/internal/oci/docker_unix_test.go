//go:build unix

// The credential helpers here are shell scripts.

package oci_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withTokens is a registry that wants a token even for a public artifact, and serves tags in pages.
func withTokens(public bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, password, loggedIn := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && (password == "hunter2" || r.FormValue("refresh_token") == "hunter2" || public && !loggedIn):
			_, _ = fmt.Fprint(w, `{"access_token": "good"}`)
		case r.URL.Path == "/token":
			w.WriteHeader(http.StatusForbidden)
		case r.Header.Get("Authorization") != "Bearer good":
			w.Header().Set("Www-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.FormValue("last") == "":
			w.Header().Set("Link", `</v2/app/tags/list?last=1&n=1>; rel="next"`)
			_, _ = fmt.Fprint(w, `{"tags": ["1"]}`)
		default:
			_, _ = fmt.Fprint(w, `{"tags": ["2"]}`)
		}
	}
}

// It is not parallel, because it sets the environment and standard error.
func TestDockerCredentials(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", dir)
	for name, script := range map[string]string{
		"good":    `echo '{"Username": "me", "Secret": "hunter2"}'`,
		"token":   `echo '{"Username": "<token>", "Secret": "hunter2"}'`,
		"empty":   `echo 'credentials not found in native keychain'; exit 1`,
		"locked":  `exit 1`,
		"garbled": `echo hunter2`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-"+name), []byte("#!/bin/sh\necho unlock me >&2\n"+script), 0o700))
	}
	printed, err := os.Create(filepath.Join(dir, "stderr"))
	require.NoError(t, err)
	defer func(stderr *os.File) { os.Stderr, _ = stderr, printed.Close() }(os.Stderr)
	os.Stderr = printed

	tags := func(config string, public bool) ([]string, error) {
		return serve(t, func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(strings.ReplaceAll(config, "HOST", r.Host)), 0o600))
			withTokens(public)(w, r)
		}).Tags(t.Context())
	}
	login := func(text string) string {
		return `{"auths": {"HOST": {"auth": "` + base64.StdEncoding.EncodeToString([]byte(text)) + `"}}}`
	}
	for _, config := range []string{login("me:hunter2"), `{"credsStore": "token"}`, `{"credsStore": "locked", "credHelpers": {"HOST": "good"}}`} {
		got, err := tags(config, false)
		require.NoError(t, err, config)
		assert.Equal(t, []string{"1", "2"}, got)
	}
	for config, want := range map[string]string{
		"":                          "give valid credentials",
		`{"credsStore": "empty"}`:   "give valid credentials",
		`{"credsStore": "locked"}`:  `docker-credential-locked said "unlock me"`,
		`{"credsStore": "absent"}`:  "docker-credential-absent",
		`{"credsStore": "garbled"}`: "malformed answer",
		login("hunter2"):            "is malformed",
		"{":                         "config.json",
	} {
		_, err := tags(config, false)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
		_, err = tags(config, true)
		assert.NoError(t, err, "a public artifact needs no login: %s", config)
	}
	_, err = tags(login("me:outdated"), true)
	assert.ErrorContains(t, err, "renew or remove the docker login")

	info, err := printed.Stat()
	require.NoError(t, err)
	assert.Zero(t, info.Size())
}
