package oci_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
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
