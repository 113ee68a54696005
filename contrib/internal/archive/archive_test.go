package archive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pack writes headers, with contents only for the small ones.
func pack(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	entries := tar.NewWriter(zipped)
	for _, h := range headers {
		require.NoError(t, entries.WriteHeader(&h))
		if h.Size < 1000 {
			_, err := entries.Write(bytes.Repeat([]byte("x"), int(h.Size)))
			require.NoError(t, err)
		}
	}
	require.NoError(t, zipped.Close())
	return out.Bytes()
}

func TestUnpack(t *testing.T) {
	files, err := new(Reader).Unpack(pack(t,
		tar.Header{Name: "./", Typeflag: tar.TypeDir},
		tar.Header{Name: "./a/b", Size: 2},
		tar.Header{Name: `a\c`, Size: 1},
		tar.Header{Name: "a/soft", Typeflag: tar.TypeSymlink, Linkname: "../../outside"},
		tar.Header{Name: "a/hard", Typeflag: tar.TypeLink, Linkname: "a/b"},
	))
	require.NoError(t, err)
	assert.Equal(t, Files{"a/b": []byte("xx"), "a/c": []byte("x")}, files)

	for _, name := range []string{"../a", "a/../../b", "/a", `..\a`, `c:\a`} {
		_, err := new(Reader).Unpack(pack(t, tar.Header{Name: name}))
		assert.ErrorContains(t, err, "outside the archive's folder", name)
	}
	_, err = new(Reader).Unpack(pack(t, tar.Header{Name: "cut", Size: 5000}))
	assert.ErrorContains(t, err, `damaged archive: "cut"`)
}

func TestChecksum(t *testing.T) {
	whole := func() []byte {
		var out bytes.Buffer
		zipped, err := gzip.NewWriterLevel(&out, gzip.NoCompression)
		require.NoError(t, err)
		entries := tar.NewWriter(zipped)
		require.NoError(t, entries.AddFS(fstest.MapFS{"values.yaml": {Data: []byte("replicas: 1")}}))
		require.NoError(t, entries.Close())
		require.NoError(t, zipped.Close())
		return out.Bytes()
	}()
	files, err := new(Reader).Unpack(append(bytes.Clone(whole), make([]byte, 512)...))
	require.NoError(t, err, "padding is no damage")
	assert.Equal(t, Files{"values.yaml": []byte("replicas: 1")}, files)

	_, err = new(Reader).Unpack(bytes.Replace(whole, []byte("replicas: 1"), []byte("replicas: 9"), 1))
	assert.ErrorIs(t, err, gzip.ErrChecksum)
}

func TestLimit(t *testing.T) {
	_, err := new(Reader).Unpack(pack(t, tar.Header{Name: "huge", Size: 1 << 62}))
	require.ErrorIs(t, err, ErrTooLarge)

	r := Reader{used: MaxSize - 2000}
	small := pack(t, tar.Header{Name: "a", Size: 900})
	_, err = r.Unpack(small)
	require.NoError(t, err)
	_, err = r.Unpack(small)
	require.ErrorIs(t, err, ErrTooLarge, "the parts of a package share the limit")

	_, err = (&Reader{used: MaxSize - 2000}).Unpack(pack(t, tar.Header{Name: strings.Repeat("a", 2000)}))
	require.ErrorIs(t, err, ErrTooLarge, "names count")

	_, err = ReadAll(bytes.NewReader(make([]byte, MaxSize+1)))
	require.ErrorIs(t, err, ErrTooLarge)
}

func TestFolder(t *testing.T) {
	dir, shared := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(shared, "a"), []byte("x"), 0o600))
	require.NoError(t, os.Symlink(shared, filepath.Join(dir, "linked")))
	require.NoError(t, os.Symlink("absent", filepath.Join(dir, "skipped")))
	skip := func(name string, _ fs.FileInfo) bool { return name == "skipped" }

	files, err := new(Reader).Folder(os.DirFS(dir), ".", skip)
	require.NoError(t, err)
	assert.Equal(t, Files{"linked/a": []byte("x")}, files)

	_, err = (&Reader{used: MaxSize}).Folder(os.DirFS(dir), ".", skip)
	require.ErrorIs(t, err, ErrTooLarge)

	require.NoError(t, os.Symlink(".", filepath.Join(dir, "loop")))
	_, err = new(Reader).Folder(os.DirFS(dir), ".", func(_ string, info fs.FileInfo) bool { return info.Name() == "skipped" })
	assert.ErrorContains(t, err, "loop/loop")
}

// BenchmarkRefusal unpacks archives of 4 GiB. For the peak of memory, run one case a process.
func BenchmarkRefusal(b *testing.B) {
	const mebibyte = 1 << 20
	for name, header := range map[string]func(i int) tar.Header{
		"files":   func(i int) tar.Header { return tar.Header{Name: strconv.Itoa(i), Size: mebibyte} },
		"entries": func(i int) tar.Header { return tar.Header{Name: strconv.Itoa(i)} },
		"names":   func(i int) tar.Header { return tar.Header{Name: strings.Repeat("a", mebibyte/2) + strconv.Itoa(i)} },
		"headers": func(i int) tar.Header {
			return tar.Header{Name: strconv.Itoa(i), PAXRecords: map[string]string{"comment": strings.Repeat("a", mebibyte/2)}}
		},
	} {
		b.Run(name, func(b *testing.B) {
			var packed bytes.Buffer
			zipped, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
			require.NoError(b, err)
			counter := &countingWriter{Writer: zipped}
			entries, zeros := tar.NewWriter(counter), make([]byte, mebibyte)
			for i := 0; counter.n < 256*mebibyte; i++ {
				h := header(i)
				require.NoError(b, entries.WriteHeader(&h))
				_, err := entries.Write(zeros[:h.Size])
				require.NoError(b, err)
			}
			require.NoError(b, zipped.Close())
			// Gzip files that are joined are one stream.
			data := bytes.Repeat(packed.Bytes(), 16)
			for b.Loop() {
				_, err := new(Reader).Unpack(data)
				require.ErrorIs(b, err, ErrTooLarge)
			}
		})
	}
}

type countingWriter struct {
	io.Writer
	n int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.n += len(p)
	return w.Writer.Write(p)
}
