package manifest_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

func tree(files map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func onDisk(t *testing.T, fsys fs.FS) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fsys))
	return dir
}

func TestFoldersGiveOnlyTheirManifests(t *testing.T) {
	fsys := tree(map[string]string{
		"a.yaml": configMap("a"), "b.yml": configMap("b"), "c.YAML": configMap("c"), "sub.yaml/e.Yml": configMap("e"),
		"d.JSON":     `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "d"}}`,
		"empty.yaml": "", "README.md": "{", "a.yaml~": "{", "._a.yaml": "\x00", ".github/ci.yaml": "{", "named.txt": configMap("f"),
	})
	dir := onDisk(t, fsys)
	all := []string{"a", "b", "c", "d", "e"}
	assert.Equal(t, all, names(render(t, manifest.FS(fsys)).Objects()))
	assert.Equal(t, []string{"empty.yaml: the file is empty"}, render(t, manifest.FS(fsys)).Warnings)
	objs := render(t, manifest.Path(dir)).Objects()
	assert.Equal(t, all, names(objs))
	assert.Equal(t, manifest.Origin{File: filepath.Join(dir, "sub.yaml", "e.Yml"), Line: 1}, objs[4].Origin)
	assert.Equal(t, []string{"f", "e"}, names(render(t, manifest.FS(fsys, "named.txt", "./sub.yaml/")).Objects()))
}

func TestSymbolicLinks(t *testing.T) {
	// The first two links are how the kubelet mounts a ConfigMap.
	dir := onDisk(t, tree(map[string]string{"app/..2024/a.yaml": configMap("a"), "common/b.yaml": configMap("b")}))
	app := filepath.Join(dir, "app")
	for link, target := range map[string]string{"..data": "..2024", "a.yaml": "..data/a.yaml", "more": "../common", "loop": ".", "broken": "gone"} {
		require.NoError(t, os.Symlink(target, filepath.Join(app, link)))
	}
	assert.Equal(t, []string{"a", "b"}, names(render(t, manifest.Path(app)).Objects()))

	require.NoError(t, os.Symlink("gone", filepath.Join(app, "lost.yaml")))
	assert.ErrorContains(t, refusal(t, manifest.Path(app)), "lost.yaml: no such file")
}

func TestAPipeCanBeRenderedTwice(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Close() })
	_, err = w.WriteString(configMap("a"))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	src := manifest.Path(fmt.Sprint("/dev/fd/", r.Fd()))
	for range 2 {
		assert.Equal(t, []string{"a"}, names(render(t, src).Objects()))
	}
}

func TestBadPaths(t *testing.T) {
	err := refusal(t, manifest.FS(tree(map[string]string{"docs/README": "", "bad.yaml": "a: b"}), "missing", "docs", "bad.yaml"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	for _, want := range []string{"missing: file does not exist", "docs: the folder holds no .yaml", "bad.yaml:1: object: kind is missing"} {
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, refusal(t, manifest.Path()), "name a file or folder")
	assert.ErrorContains(t, refusal(t, manifest.Path("")), "a path is empty")
	assert.ErrorContains(t, refusal(t, manifest.FS(nil)), "nothing to read")
}

func TestCancellationIsNotBadInput(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, src := range []manifest.Source{manifest.Path("."), manifest.YAML([]byte(configMap("a")))} {
		_, err := src.Render(ctx, manifest.Input{})
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, manifest.ErrInvalid)
	}
}
