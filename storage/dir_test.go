package storage_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

func TestDir(t *testing.T) {
	t.Parallel()
	root := filepath.Join(t.TempDir(), "not", "yet")
	opts := []storagetest.Option{storagetest.WithListSize(50)}
	for _, damage := range []func([]byte) []byte{
		func([]byte) []byte { return nil },
		func(b []byte) []byte { return b[:20] },
		func(b []byte) []byte { return b[:len(b)-1] },
		func(b []byte) []byte { return append(b, '\n') },
		func(b []byte) []byte { b[0] ^= 1; return b },
		func(b []byte) []byte { b[len(b)-1] ^= 1; return b },
	} {
		opts = append(opts, storagetest.WithDamage(func(_ context.Context, key storage.Key) error {
			path := filepath.Join(root, key.Bucket, key.Namespace, key.Name)
			content, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, damage(content), 0o600))
		}))
	}
	conforms(t, storage.Dir(root), opts...)
	left, err := filepath.Glob(filepath.Join(root, "*", "*"))
	require.NoError(t, err)
	assert.Empty(t, left, "no staged file and no empty bucket stays")
}

func TestDirKeepsOddKeysInsideAndPrivate(t *testing.T) {
	t.Parallel()
	outer := t.TempDir()
	root := filepath.Join(outer, "records")
	d := storage.Dir(root)
	texts := []string{"..", "../x", `..\x`, "a", "A", "a.", "con", "nul.txt", "desktop.ini", ".lock", ".staging"}
	for _, text := range texts {
		put(t, d, storage.Key{Namespace: "aux", Bucket: text, Name: text}, text)
	}
	files := 0
	require.NoError(t, filepath.Walk(outer, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == outer {
			return err
		}
		assert.True(t, strings.HasPrefix(path, root), path)
		assert.Regexp(t, `^(records|a|_[0-9a-f]{56}|\.lock|\.staging)$`, info.Name())
		if runtime.GOOS != "windows" {
			assert.Zero(t, info.Mode().Perm()&0o077, path)
		}
		if !info.IsDir() {
			files++
		}
		return nil
	}))
	assert.Equal(t, len(texts)+1, files, "the entries and the lock")
}

func TestDirBadFolders(t *testing.T) {
	t.Parallel()
	ctx, absent, file := t.Context(), filepath.Join(t.TempDir(), "absent"), filepath.Join(t.TempDir(), "file")
	_, err := storage.Dir(absent).Get(ctx, head("shop"))
	assert.ErrorIs(t, err, storage.ErrNotFound)
	assert.ErrorIs(t, storage.Dir(absent).Delete(ctx, head("shop"), ""), storage.ErrNotFound)
	assert.NoDirExists(t, absent, "only Put creates it")

	require.NoError(t, os.WriteFile(file, nil, 0o600))
	_, err = storage.Dir(file).Put(ctx, storage.Entry{Key: head("shop")})
	noVerdict(t, err, file)
	_, err = storage.Dir("").Get(ctx, head("shop"))
	noVerdict(t, err, "path of the storage folder is empty")
}

func TestDirDamageAndStrayFiles(t *testing.T) {
	t.Parallel()
	ctx, root := t.Context(), t.TempDir()
	path := filepath.Join(root, "releases", "shop", "web")
	write := func(path, content string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	d := storage.Dir(root)
	for content, want := range map[string]string{
		"": "not a davit entry",
		"davit-entry-2 V 3 shop/releases/web\none":   "newer format",
		"davit-entry-1 V 3 shop/releases/web\non":    "damaged",
		"davit-entry-1 V 3 shop/releases/other\none": "moved or copied",
	} {
		write(path, content)
		_, err := d.Get(ctx, head("shop"))
		noVerdict(t, err, want)
		assert.ErrorContains(t, err, path)
	}

	write(path, "davit-entry-1 V 3 shop/releases/web\none")
	write(path+"~", "an editor's")
	write(filepath.Join(root, "releases", ".DS_Store"), "a file manager's")
	entries, err := d.List(ctx, storage.Query{Bucket: "releases"})
	require.NoError(t, err)
	assert.Equal(t, []storage.Entry{{Key: head("shop"), Data: []byte("one"), Version: "V"}}, entries)

	write(filepath.Join(root, "releases", "notes.txt"), "where a namespace belongs")
	write(filepath.Join(root, "releases", "shop", "old", "web"), "a folder where an entry belongs")
	for _, copied := range []string{path + ".bak", filepath.Join(root, "releases", "shop.bak", "web")} {
		write(copied, "davit-entry-1 V 3 shop/releases/web\none")
		found, err := d.List(ctx, storage.Query{Bucket: "releases"})
		require.ErrorIs(t, err, storage.ErrDamaged)
		assert.ErrorContains(t, err, copied)
		assert.Equal(t, entries, found)
	}

	abandoned, inUse := filepath.Join(root, ".staging", "OLD"), filepath.Join(root, ".staging", "NEW")
	write(abandoned, "")
	write(inUse, "")
	require.NoError(t, os.Chtimes(abandoned, time.Time{}, time.Now().Add(-48*time.Hour)))
	put(t, d, head("other"), "two")
	assert.NoFileExists(t, abandoned)
	assert.FileExists(t, inUse)
}

const (
	childFolder, childCount = "DAVIT_TEST_DIR", "DAVIT_TEST_INCREMENTS"
	counterSize             = 64 << 10
)

// increment adds one to a counter, which is padded so that a torn write would not parse.
func increment(ctx context.Context, d storage.Driver) (int, error) {
	for {
		e, err := d.Get(ctx, head("shop"))
		if err != nil {
			return 0, err
		}
		n, err := strconv.Atoi(strings.TrimSpace(string(e.Data)))
		if err != nil {
			return 0, err
		}
		e.Data = fmt.Appendf(nil, "%*d", counterSize, n+1)
		if _, err := d.Put(ctx, e); !errors.Is(err, storage.ErrConflict) {
			return n + 1, err
		}
	}
}

func TestDirAcrossProcesses(t *testing.T) {
	if root := os.Getenv(childFolder); root != "" {
		count, err := strconv.Atoi(os.Getenv(childCount))
		require.NoError(t, err)
		for range count {
			n, err := increment(t.Context(), storage.Dir(root))
			require.NoError(t, err)
			fmt.Println(n)
		}
		return
	}
	t.Parallel()
	root := t.TempDir()
	d := storage.Dir(root)
	put(t, d, head("shop"), "0")
	child := func(count int) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestDirAcrossProcesses$")
		cmd.Env = append(os.Environ(), childFolder+"="+root, childCount+"="+strconv.Itoa(count))
		return cmd
	}

	children := []*exec.Cmd{child(50), child(50), child(50), child(50)}
	for _, cmd := range children {
		require.NoError(t, cmd.Start())
	}
	for _, cmd := range children {
		require.NoError(t, cmd.Wait())
	}
	n, err := increment(t.Context(), d)
	require.NoError(t, err)
	require.Equal(t, 201, n, "no increment is lost")

	for range 5 {
		cmd := child(1_000_000)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		var acknowledged int
		_, err = fmt.Fscan(bufio.NewReader(out), &acknowledged)
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
		n, err := increment(t.Context(), d)
		require.NoError(t, err, "a killed writer leaves neither a torn entry nor the lock")
		assert.Greater(t, n, acknowledged)
	}
}
