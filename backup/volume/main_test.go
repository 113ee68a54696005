package volume_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// Its kubelet runs no command, so whatever needs a helper pod is tested in e2e.
var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("this test has no cluster")
}

// plain returns a handle as a program has it that does not import this package.
func plain(t testing.TB, store storage.Driver, name string, opts ...backup.Option) *backup.Backup {
	client, err := davit.New(&rest.Config{Transport: noNetwork{}}, davit.WithLockTTL(3*time.Second))
	require.NoError(t, err)
	return backup.New(client, release.Key{Namespace: "vault", Name: name}, append(opts, backup.WithStorage(store), backup.WithExisting(backup.Replace))...)
}

func handle(t testing.TB, store storage.Driver, name string, opts ...backup.Option) *backup.Backup {
	return plain(t, store, name, append(opts, volume.WithData(volume.RestoreOnly))...)
}

type file struct {
	tar.Header
	contents []byte
}

func folder(name string) file {
	return file{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755, ModTime: time.Unix(1e9, 0), Format: tar.FormatGNU}}
}

func regular(name string, contents []byte) file {
	f := folder(name)
	f.Typeflag, f.Size, f.contents = tar.TypeReg, int64(len(contents)), contents
	return f
}

func link(kind byte, name, target string) file {
	f := folder(name)
	f.Typeflag, f.Linkname = kind, target
	return f
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func tarOf(t testing.TB, files ...file) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		require.NoError(t, w.WriteHeader(&f.Header))
		_, err := w.Write(f.contents)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

const claimSpec = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}"

// front returns the files of an archive that come before its one volume, which is that of the claim shop/data.
func front(files int, size int64) []file {
	return []file{
		regular("davit-backup", fmt.Appendf(nil, `{"format": 3, "count": 1, "size": 1000, "created": "2026-01-01T00:00:00Z",
			"volumes": [{"namespace": "shop", "claim": "data", "files": %d, "size": %d}]}`, files, size)),
		regular("objects/claim.yaml", []byte("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: shop, name: data}, spec: {storageClassName: gone, "+claimSpec+"}}")),
	}
}

const volumeFile = "volumes/shop/data.tar"

func zipped(t testing.TB, files ...file) *bytes.Buffer {
	var out bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&out, gzip.NoCompression)
	_, err := zip.Write(tarOf(t, files...))
	require.NoError(t, errors.Join(err, zip.Close()))
	return &out
}

func archiveOf(t testing.TB, files ...file) *bytes.Buffer {
	var size int64
	for _, f := range files {
		size += f.Size
	}
	return zipped(t, append(front(len(files), size), regular(volumeFile, tarOf(t, files...)))...)
}

func put(t testing.TB, b *backup.Backup, files ...file) {
	t.Helper()
	_, err := b.Import(t.Context(), archiveOf(t, files...))
	require.NoError(t, err)
}

// requireHolds requires that a backup is sound, and that its volume is exported as exactly these files.
func requireHolds(t testing.TB, b *backup.Backup, files ...file) {
	t.Helper()
	_, err := b.Verify(t.Context())
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, b.Export(t.Context(), &archive))
	zip, err := gzip.NewReader(&archive)
	require.NoError(t, err)
	for in := tar.NewReader(zip); ; {
		h, err := in.Next()
		require.NoError(t, err)
		if strings.HasPrefix(h.Name, "volumes/") {
			got, err := io.ReadAll(in)
			require.NoError(t, err)
			require.True(t, bytes.Equal(tarOf(t, files...), got), "the files differ")
			return
		}
	}
}

func packs(t testing.TB, store storage.Driver) (all []storage.Entry, size int) {
	all, err := store.List(t.Context(), storage.Query{Bucket: "packs"})
	require.NoError(t, err)
	for _, e := range all {
		size += len(e.Data)
	}
	return all, size
}

func stored(t testing.TB, store storage.Driver) int {
	_, size := packs(t, store)
	return size
}
