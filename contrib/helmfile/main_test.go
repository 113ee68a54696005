package helmfile_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helmfile"
	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/stack"
)

const echo = "testdata/shop/charts/echo"

// unpack writes files into a new folder that has the chart echo. Each follows a line "-- NAME --". Text before the
// first such line is returned.
func unpack(t testing.TB, archive string) (dir, comment string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "echo"), os.DirFS(echo)))
	header := regexp.MustCompile(`(?m)^-- (.+) --\n`)
	texts := header.Split(archive, -1)
	for i, name := range header.FindAllStringSubmatch(archive, -1) {
		file := filepath.Join(dir, name[1])
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(texts[i+1]), 0o600))
	}
	return dir, texts[0]
}

// folder is unpack for an archive whose first text is the helmfile, which is a template.
func folder(t testing.TB, archive string) string {
	t.Helper()
	if !strings.HasPrefix(archive, "-- ") {
		archive = "-- helmfile.yaml.gotmpl --\n" + archive
	}
	dir, _ := unpack(t, archive)
	return dir
}

func load(t *testing.T, dir string, opts ...helmfile.Option) stack.Stack {
	t.Helper()
	s, _, err := helmfile.Load(t.Context(), []string{dir}, opts...)
	require.NoError(t, err)
	return s
}

func render(t *testing.T, r stack.Release) *manifest.Bundle {
	t.Helper()
	in := manifest.Input{Name: r.Name, Namespace: r.Namespace, Values: r.Values, Revision: 1}
	if in.Namespace == "" {
		in.Namespace = "default"
	}
	bundle, err := manifest.Render(t.Context(), r.Source, in)
	require.NoError(t, err, r.Name)
	return bundle
}

func packed(t *testing.T, version string) []byte {
	t.Helper()
	dir, _ := unpack(t, "-- echo/Chart.yaml --\napiVersion: v2\nname: echo\nversion: "+version+"\n")
	return testregistry.Pack(t, os.DirFS(filepath.Join(dir, "echo")), "echo")
}

// repository serves versions of echo under /public, and with a login under /private.
type repository struct {
	variables []string
	mu        sync.Mutex
	requests  []string
}

func serve(t *testing.T) *repository {
	t.Helper()
	files := map[string][]byte{"index.yaml": []byte("apiVersion: v1\nentries:\n  echo:\n")}
	for _, version := range []string{"2.0.0-rc.1", "1.1.0", "1.0.1", "1.0.0"} {
		name := "echo-" + version + ".tgz"
		files[name] = packed(t, version)
		files["index.yaml"] = fmt.Appendf(files["index.yaml"], "  - {apiVersion: v2, name: echo, version: %s, urls: [%s]}\n", version, name)
	}
	r := &repository{}
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		r.requests = append(r.requests, req.URL.Path)
		r.mu.Unlock()
		user, password, _ := req.BasicAuth()
		switch data := files[path.Base(req.URL.Path)]; {
		case strings.HasPrefix(req.URL.Path, "/private/") != (user == testregistry.Username && password == testregistry.Password):
			w.WriteHeader(http.StatusUnauthorized)
		case data == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = w.Write(data)
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	r.variables = []string{"REPOSITORY=" + plain.URL, "TLS_REPOSITORY=" + secure.URL, "CA_FILE=" + ca, "COLOUR=green",
		"BY_VARIABLE_USERNAME=" + testregistry.Username, "BY_VARIABLE_PASSWORD=" + testregistry.Password}
	return r
}
