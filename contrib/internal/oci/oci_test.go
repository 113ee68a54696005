package oci_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"oras.land/oras-go/v2/content"

	"github.com/davit/davit/contrib/internal/archive"
	"github.com/davit/davit/contrib/internal/oci"
)

// serve returns the repository "app" of a server that behaves as the test's real registry cannot be made to.
func serve(t *testing.T, handler http.HandlerFunc) *oci.Repository {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	repo, err := oci.Open(oci.Scheme+server.Listener.Addr().String()+"/app", oci.Access{PlainHTTP: true})
	require.NoError(t, err)
	t.Cleanup(repo.Close)
	return repo
}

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
	if runtime.GOOS == "windows" {
		t.Skip("the helpers are shell scripts")
	}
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

func TestLostRepliesAreRetried(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	data, err := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.Header().Set("Content-Length", "5")
			_, _ = fmt.Fprint(w, "who")
		default:
			_, _ = fmt.Fprint(w, "whole")
		}
	}).Layer(t.Context(), content.NewDescriptorFromBytes("", []byte("whole")), "")
	require.NoError(t, err)
	assert.Equal(t, "whole", string(data))
}

func TestErrorsHideTheSignatureOfARedirect(t *testing.T) {
	t.Parallel()
	_, err := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/store" {
			http.Redirect(w, r, "/store?signature=hunter2", http.StatusTemporaryRedirect)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
	}).Layer(t.Context(), content.NewDescriptorFromBytes("", []byte("x")), "")
	require.ErrorContains(t, err, `/store": response status code 400`)
	assert.NotContains(t, fmt.Sprintf("%+v", err), "hunter2")
}

func TestEndlessTags(t *testing.T) {
	t.Parallel()
	_, err := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", `</v2/app/tags/list>; rel="next"`)
		_, _ = fmt.Fprintf(w, `{"tags": ["%s"]}`, strings.Repeat("a", 1<<20))
	}).Tags(t.Context())
	assert.ErrorContains(t, err, "ask for an exact version")
}

func TestLayersShareOneLimit(t *testing.T) {
	t.Parallel()
	var a oci.Artifact
	a.Layers = []ocispec.Descriptor{{MediaType: "a", Size: archive.MaxSize}, {MediaType: "b", Size: -9}, {MediaType: "b", Size: 1}}
	layers, err := a.Content("a")
	require.NoError(t, err)
	assert.Equal(t, a.Layers[:1], layers)
	_, err = a.Content("a", "b")
	assert.ErrorIs(t, err, archive.ErrTooLarge)
	_, err = a.Content("c")
	assert.ErrorContains(t, err, "no layer of type c")
}
