package programs_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/testcluster/programs"
)

func ExampleFind() {
	paths, err := programs.Find(context.Background(), programs.Spec{Name: "shell", Programs: []string{"sh"}, UsePATH: true})
	fmt.Println(filepath.Base(paths["sh"]), err)
	// Output: sh <nil>
}

// isolate gives the test an empty cache folder and a PATH of one empty folder, which it returns.
func isolate(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	path := t.TempDir()
	t.Setenv("PATH", path)
	return path
}

func archive(t *testing.T, name, content string) string {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	files := tar.NewWriter(zipped)
	require.NoError(t, files.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
	_, err := io.WriteString(files, content)
	require.NoError(t, err)
	require.NoError(t, files.Close())
	require.NoError(t, zipped.Close())
	return buf.String()
}

func TestDownloads(t *testing.T) {
	isolate(t)
	sum := func(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }
	packed := archive(t, "two-v1/two", "second")
	files := map[string]string{
		"/one": "first", "/one.sha256": sum("something else"),
		"/two.tar.gz": packed, "/SUMS": sum("") + "  other.tar.gz\n" + sum(packed) + "  two.tar.gz\n",
	}
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, files[r.URL.Path])
	}))
	defer server.Close()
	spec := programs.Spec{Name: "pair", Programs: []string{"one", "two"}, Fix: "Do this.", Downloads: func(_, _ string) []programs.Download {
		return []programs.Download{
			{URL: server.URL + "/two.tar.gz", ChecksumURL: server.URL + "/SUMS"},
			{URL: server.URL + "/one", ChecksumURL: server.URL + "/one.sha256"},
		}
	}}

	_, err := programs.Find(t.Context(), spec)
	require.ErrorContains(t, err, "its checksum is "+sum("first"))
	require.ErrorContains(t, err, "Do this.")

	files["/one.sha256"] = sum("first") + "\n"
	requests.Store(0)
	var g errgroup.Group
	for range 4 {
		g.Go(func() error { _, err := programs.Find(t.Context(), spec); return err })
	}
	require.NoError(t, g.Wait())
	paths := programs.Must(t, spec)
	require.EqualValues(t, 4, requests.Load(), "one installation serves all callers")
	for name, want := range map[string]string{"one": "first", "two": "second"} {
		got, err := os.ReadFile(paths[name])
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
}

func TestOrderOfSources(t *testing.T) {
	path, partial, whole := isolate(t), t.TempDir(), t.TempDir()
	for _, file := range []string{path + "/a", path + "/b", partial + "/a", whole + "/a", whole + "/b"} {
		require.NoError(t, os.WriteFile(file, nil, 0o755))
	}
	spec := programs.Spec{Name: "ab", Programs: []string{"a", "b"}, Dirs: []string{"", partial}}
	_, err := programs.Find(t.Context(), spec)
	require.ErrorContains(t, err, "not installed")
	spec.UsePATH = true
	require.Equal(t, path+"/a", programs.Must(t, spec)["a"])
	spec.Dirs = append(spec.Dirs, whole)
	require.Equal(t, whole+"/a", programs.Must(t, spec)["a"])
}

func TestKubeVersionOverridesAssets(t *testing.T) {
	t.Setenv("KUBEBUILDER_ASSETS", "assets")
	t.Setenv("DAVIT_KUBE_VERSION", "")
	require.Equal(t, []string{"assets"}, programs.ControlPlane().Dirs)
	t.Setenv("DAVIT_KUBE_VERSION", "v1.31.2")
	require.Empty(t, programs.ControlPlane().Dirs)
	require.Contains(t, programs.ControlPlane().Conda, "kubernetes-server=1.31.2")
}

func TestTetheredProgramDiesWithItsParent(t *testing.T) {
	if os.Getenv("TETHER_PARENT") != "" {
		tether, err := programs.NewTether()
		require.NoError(t, err)
		defer tether.Close()
		cmd, err := tether.Command("/bin/sh", "-c", `echo "$0"; exec sleep 600`, tether.Dir)
		require.NoError(t, err)
		cmd.Stdout = os.Stdout
		require.NoError(t, cmd.Run())
		return
	}
	out, in, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, out.SetDeadline(time.Now().Add(2*time.Minute)))
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), "TETHER_PARENT=1"), in
	require.NoError(t, parent.Start())
	require.NoError(t, in.Close())
	dir, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	dir = strings.TrimSpace(dir)
	require.DirExists(t, dir)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	_, err = io.ReadAll(out)
	require.NoError(t, err, "the pipe ends when the program, its last writer, is dead")
	require.Eventually(t, func() bool { _, err := os.Stat(dir); return os.IsNotExist(err) }, 2*time.Minute, 10*time.Millisecond)
}
