package volume_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func tree(seed byte) []file {
	files := []file{folder("./"), regular("./large", noise(seed, 8<<20)), regular("./empty", nil), folder("./small/")}
	for i, all := 0, noise(seed+1, 200<<12); i < 200; i++ {
		files = append(files, regular(fmt.Sprint("./small/", i), all[i<<12:][:4000]))
	}
	return append(files, link(tar.TypeLink, "./hard", "./large"), link(tar.TypeSymlink, "./soft", "/etc"))
}

func TestBackupsShareWhatTheyHaveInCommon(t *testing.T) {
	t.Parallel()
	store, first := storage.Memory(), tree(1)
	put(t, handle(t, store, "first"), first...)
	whole := stored(t, store)

	// Bytes are put in, a small file changes, and all are touched and come in another order.
	second := slices.Clone(first)
	second[1] = regular("./large", slices.Insert(slices.Clone(first[1].contents), 1<<20, noise(9, 50_000)...))
	second[10] = regular(second[10].Name, noise(8, 4000))
	slices.Reverse(second[4:204])
	for i := range second {
		second[i].ModTime = time.Unix(2e9, 0)
	}
	put(t, handle(t, store, "second"), second...)
	assert.Less(t, stored(t, store), whole*105/100)

	require.NoError(t, plain(t, store, "first").Delete(t.Context()))
	requireHolds(t, handle(t, store, "second"), second...)
	put(t, handle(t, store, "second"), tree(3)...)
	assert.Less(t, stored(t, store), whole*101/100, "a backup that is replaced leaves nothing")
	require.NoError(t, plain(t, store, "second").Delete(t.Context()))
	assert.Zero(t, stored(t, store))
}

func TestPackThatIsMostlyUnusedIsLeftBehind(t *testing.T) {
	t.Parallel()
	store, few := storage.Memory(), []file{folder("./"), regular("./0", tree(1)[4].contents)}
	put(t, handle(t, store, "a"), tree(1)...)
	put(t, handle(t, store, "a"), few...)
	put(t, handle(t, store, "a"), few...)
	assert.Less(t, stored(t, store), 5000)
	requireHolds(t, handle(t, store, "a"), few...)
}

func TestDataIsCompressedAndEncryptedWithItsDriver(t *testing.T) {
	t.Parallel()
	cipher, err := storage.AESGCM(make([]byte, 32))
	require.NoError(t, err)
	raw := storage.Memory()
	store := storage.Encrypted(raw, cipher)
	files := []file{folder("./"), regular("./text", bytes.Repeat([]byte("a line of a log\n"), 1<<16)), regular("./noise", noise(1, 1000))}
	put(t, handle(t, store, "a"), files...)
	all, size := packs(t, raw)
	assert.Less(t, size, 10_000)
	assert.False(t, bytes.Contains(all[0].Data, noise(1, 1000)))

	// Whoever lacks the key cannot tell what that backup needs.
	var warning string
	other := handle(t, raw, "b", davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventWarning {
			warning = e.Message
		}
	}))
	put(t, other, files...)
	require.NoError(t, other.Delete(t.Context()))
	assert.Contains(t, warning, "is left for the next save or delete")
	requireHolds(t, handle(t, store, "a"), files...)
}

func TestBackupThatIsReplacedIsFreeOfAnOlderKey(t *testing.T) {
	t.Parallel()
	raw := storage.Memory()
	with := func(current []byte, older ...[]byte) *backup.Backup {
		cipher, err := storage.AESGCM(current, older...)
		require.NoError(t, err)
		return handle(t, storage.Encrypted(raw, cipher), "a")
	}
	first, second := noise(1, 32), noise(2, 32)
	put(t, with(first), tree(1)...)
	put(t, with(second, first), tree(1)...)
	requireHolds(t, with(second), tree(1)...)
}

// watched calls a function before each write of a pack.
type watched struct {
	storage.Driver
	before func() error
	dead   atomic.Bool
}

func (w *watched) Put(ctx context.Context, e storage.Entry) (string, error) {
	if e.Key.Bucket == "packs" && w.before() != nil {
		w.dead.Store(true)
	}
	if w.dead.Load() {
		return "", errors.New("the process is dead")
	}
	return w.Driver.Put(ctx, e)
}

func (w *watched) Delete(ctx context.Context, key storage.Key, version string) error {
	if w.dead.Load() {
		return errors.New("the process is dead")
	}
	return w.Driver.Delete(ctx, key, version)
}

func TestDeleteBesideARunningWriterHarmsNothing(t *testing.T) {
	t.Parallel()
	store := storage.Memory()
	put(t, handle(t, store, "old"), tree(1)...)
	put(t, handle(t, store, "other"), folder("./"), regular("./only-other", noise(7, 4<<20)))
	next := append(tree(1), regular("./only-new", noise(8, 3<<20)))
	var puts atomic.Int32
	// By now the writer relies on the old backup's packs, and has stored one that no head names.
	put(t, handle(t, &watched{Driver: store, before: func() error {
		if puts.Add(1) == 3 {
			assert.NoError(t, plain(t, store, "old").Delete(t.Context()))
			assert.NoError(t, plain(t, store, "other").Delete(t.Context()))
		}
		return nil
	}}, "new"), next...)
	require.GreaterOrEqual(t, puts.Load(), int32(3))
	requireHolds(t, handle(t, store, "new"), next...)
	assert.Less(t, stored(t, store), 13<<20, "the writer has deleted what only the other backup had")
}

func TestWhatADeadWriterOrDeleteLeftGoesWithTheNext(t *testing.T) {
	t.Parallel()
	store := storage.Memory()
	var puts atomic.Int32
	_, err := handle(t, &watched{Driver: store, before: func() error {
		if puts.Add(1) == 10 {
			return io.EOF
		}
		return nil
	}}, "dead", davit.WithTimeout(time.Minute)).Import(t.Context(), archiveOf(t, tree(1)...))
	require.Error(t, err)
	require.NotZero(t, stored(t, store))
	require.NoError(t, plain(t, store, "never-there").Delete(t.Context()))
	assert.Zero(t, stored(t, store))
}

func TestDamageIsFoundAndNotInherited(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(storage.Driver, storage.Entry) error{
		"a changed bit": func(store storage.Driver, e storage.Entry) error {
			e.Data[len(e.Data)/2] ^= 1
			_, err := store.Put(t.Context(), e)
			return err
		},
		"a missing pack": func(store storage.Driver, e storage.Entry) error { return store.Delete(t.Context(), e.Key, "") },
	} {
		store := storage.Memory()
		b := handle(t, store, "a")
		put(t, b, tree(1)...)
		all, _ := packs(t, store)
		require.NoError(t, harm(store, all[0]))
		_, err := b.Verify(t.Context())
		require.ErrorIs(t, err, release.ErrDamaged, name)
		assert.ErrorContains(t, err, "shop/data")
		_, err = b.Restore(t.Context())
		require.ErrorIs(t, err, release.ErrDamaged, "before the first request")
		require.ErrorIs(t, b.Export(t.Context(), io.Discard), release.ErrDamaged)

		put(t, b, tree(1)...)
		requireHolds(t, b, tree(1)...)
	}
}

func TestProgramWithoutThePackageNeverTakesDataForNone(t *testing.T) {
	t.Parallel()
	store, files := storage.Memory(), []file{folder("./"), regular("./a", []byte("a"))}
	put(t, handle(t, store, "a"), files...)
	b := plain(t, store, "a")
	_, restoring := b.Restore(t.Context())
	_, verifying := b.Verify(t.Context())
	_, importing := b.Import(t.Context(), archiveOf(t, files...))
	for _, err := range []error{restoring, verifying, importing, b.Export(t.Context(), io.Discard)} {
		require.ErrorIs(t, err, release.ErrInvalid)
		assert.ErrorContains(t, err, "volume.WithData")
	}

	require.NoError(t, b.Annotate(t.Context(), map[string]string{"a": "b"}))
	_, err := b.Import(t.Context(), zipped(t, regular("davit-backup", []byte(`{"format": 1}`))), backup.WithExisting(backup.Merge))
	require.NoError(t, err)
	requireHolds(t, handle(t, store, "a"), files...)
	info, err := b.Info(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []backup.VolumeInfo{{Namespace: "shop", Claim: "data", Size: 1, Files: 2}}, info.Volumes)
}

func TestBadArchiveIsRefusedAndStoresNothing(t *testing.T) {
	t.Parallel()
	root, whole := folder("./"), tarOf(t, folder("./"), regular("./a", noise(1, 3<<20)))
	for name, archive := range map[string]io.Reader{
		"a name that leads out":   archiveOf(t, root, regular("../a", nil)),
		"an absolute name":        archiveOf(t, root, regular("/a", nil)),
		"a file behind a link":    archiveOf(t, root, link(tar.TypeSymlink, "./a", "/etc"), regular("./a/passwd", nil)),
		"a hard link to outside":  archiveOf(t, root, link(tar.TypeLink, "./a", "../../etc/passwd")),
		"no folder of its own":    archiveOf(t, regular("./a", nil)),
		"no volume":               zipped(t, front(1, 0)...),
		"no claim":                zipped(t, regular("davit-backup", bytes.Replace(front(1, 0)[0].contents, []byte(`"count": 1`), []byte(`"count": 0`), 1)), regular(volumeFile, tarOf(t, root))),
		"a volume twice":          zipped(t, append(front(1, 0), regular(volumeFile, tarOf(t, root)), regular(volumeFile, tarOf(t, root)))...),
		"a volume that is cut":    zipped(t, append(front(2, 3<<20), regular(volumeFile, whole[:2<<20]))...),
		"a volume that is no tar": zipped(t, append(front(2, 3<<20), regular(volumeFile, noise(1, 5000)))...),
		"other files than named":  zipped(t, append(front(3, 3<<20), regular(volumeFile, whole))...),
		"an archive that is cut":  io.LimitReader(zipped(t, append(front(2, 3<<20), regular(volumeFile, whole))...), 2<<20),
	} {
		store := storage.Memory()
		_, err := handle(t, store, "a").Import(t.Context(), archive)
		assert.ErrorIs(t, err, release.ErrInvalid, name)
		assert.Zero(t, stored(t, store), name)
	}
}

var update = flag.Bool("update", false, "write the sample of the newest format, if there is none")

func TestFormat3KeepsOpening(t *testing.T) {
	t.Parallel()
	const sample = "testdata/format3"
	files := []file{folder("./"), folder("./a/"), regular("./a/"+strings.Repeat("n", 150), bytes.Repeat(noise(1, 500), 1500)), link(tar.TypeSymlink, "./b", "a")}
	if _, err := os.Stat(sample); *update && err != nil {
		put(t, handle(t, storage.Dir(sample), "golden"), files...)
	}
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(sample)))
	store := storage.Dir(copied)
	requireHolds(t, handle(t, store, "golden"), files...)
	before := stored(t, store)
	put(t, handle(t, store, "again"), files...)
	assert.Equal(t, before, stored(t, store), "files are still cut as they were")

	key := storage.Key{Namespace: "vault", Bucket: "backups", Name: "again"}
	head, err := store.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Contains(t, string(head.Data), `"format":3`)
	head.Data = bytes.Replace(head.Data, []byte(`"claim":"data"`), []byte(`"claim":"date"`), 1)
	_, err = store.Put(t.Context(), head)
	require.NoError(t, err)
	_, err = handle(t, store, "again").Info(t.Context())
	assert.ErrorIs(t, err, release.ErrDamaged)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// One file of 9 GiB is past the limit for objects, and past what a plain tar header can say.
func BenchmarkNineGiBThroughAnArchive(b *testing.B) {
	const size = 9 << 30
	pipe := func(write func(io.Writer) error) io.Reader {
		r, w := io.Pipe()
		go func() { w.CloseWithError(write(w)) }()
		return r
	}
	for b.Loop() {
		first, second := handle(b, storage.Memory(), "a", davit.WithTimeout(time.Hour)), handle(b, storage.Memory(), "b", davit.WithTimeout(time.Hour))
		_, err := first.Import(b.Context(), pipe(func(w io.Writer) error {
			zip, _ := gzip.NewWriterLevel(w, gzip.NoCompression)
			outer := tar.NewWriter(zip)
			for _, f := range front(2, size) {
				_ = outer.WriteHeader(&f.Header)
				_, _ = outer.Write(f.contents)
			}
			inner, root, huge := tar.NewWriter(outer), folder("./"), regular("./huge", nil)
			huge.Size = size
			_ = cmp.Or(outer.WriteHeader(&tar.Header{Name: volumeFile, Size: size + 4*512}), inner.WriteHeader(&root.Header), inner.WriteHeader(&huge.Header))
			_, err := io.CopyN(inner, zeros{}, size)
			return cmp.Or(err, inner.Close(), outer.Close(), zip.Close())
		}))
		require.NoError(b, err)
		info, err := second.Import(b.Context(), pipe(func(w io.Writer) error { return first.Export(b.Context(), w) }))
		require.NoError(b, err)
		require.EqualValues(b, size, info.Volumes[0].Size)
	}
}
