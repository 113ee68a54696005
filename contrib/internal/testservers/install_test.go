package testservers

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSeaweedFromARelease(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	require.NoError(t, files.AddFS(fstest.MapFS{"weed": {Data: []byte("program")}}))
	require.NoError(t, files.Close())
	require.NoError(t, zipped.Close())
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.HasSuffix(r.URL.Path, ".md5"):
			_, _ = w.Write(archive.Bytes())
		case strings.HasPrefix(r.URL.Path, "/good/"):
			_, _ = fmt.Fprintf(w, "%x\n", md5.Sum(archive.Bytes()))
		default:
			_, _ = fmt.Fprintf(w, "%x\n", md5.Sum(nil))
		}
	}))
	defer releases.Close()

	_, err := findSeaweed(t.Context(), releases.URL+"/damaged/")
	require.ErrorContains(t, err, "does not match its checksum")
	paths, err := findSeaweed(t.Context(), releases.URL+"/good/")
	require.NoError(t, err)
	program, err := os.ReadFile(paths["weed"])
	require.NoError(t, err)
	assert.Equal(t, "program", string(program))
}
