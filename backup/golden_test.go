package backup_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
)

// testdata/format1 holds one backup as storage.Dir keeps it, and its archive. Every later version must open both,
// so they are never written again: a new format gets a folder of its own.

func goldenArchive(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/format1/nightly.tar.gz")
	require.NoError(t, err)
	return data
}

func TestGoldenBackupIsRestored(t *testing.T) {
	s := newSite(t).in("golden")
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format1/store")))
	s.store = storage.Dir(dir)
	info, err := s.backup().Verify(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "format 1", info.Description)
	assert.Equal(t, 6, info.Objects)
	assert.Equal(t, []backup.ReleaseInfo{{Namespace: "golden", Name: "web", Revision: 3}}, info.Releases)

	imported := offline(t, storage.Memory(), "nightly")
	fromArchive, err := imported.Import(t.Context(), bytes.NewReader(goldenArchive(t)))
	require.NoError(t, err)
	assert.Equal(t, info, fromArchive)
	assert.Equal(t, contents(t, s.backup()), contents(t, imported))

	s.restore()
	s.requireNoDrift()
	assert.Equal(t, release.OperationRollback, s.history()[2].Operation)
	assert.Equal(t, "9007199254740993", s.field(widgets, "mine", "spec.size"))
	assert.Equal(t, "c2FtcGxl", s.field("secret", "login", "data.password"))
	assert.Equal(t, "1", s.field("cm", "app", "data.value"))
	_, err = rollback.New(s.client).Rollback(t.Context(), s.key(), 2)
	require.NoError(t, err)
	assert.Equal(t, "2", s.field("cm", "app", "data.value"))
}

func hooked(value string) []string {
	return []string{
		configMap("app", value),
		`{apiVersion: v1, kind: Secret, metadata: {name: seed, annotations: {davit.dev/hook: "pre-install,pre-upgrade", davit.dev/hook-weight: "-1"}}, stringData: {a: b}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: note, annotations: {davit.dev/hook: "post-upgrade,pre-rollback", davit.dev/hook-delete: succeeded}}}`,
	}
}

// testdata/format1-hooks was written by commit fffbb78, after it had deployed hooked("1") and then hooked("2").
func TestGoldenReleaseWithHooksIsUnchanged(t *testing.T) {
	s := newSite(t).in("hooked")
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/format1-hooks/store")))
	s.store = storage.Dir(dir)
	archive, err := os.ReadFile("testdata/format1-hooks/nightly.tar.gz")
	require.NoError(t, err)
	imported := offline(t, storage.Memory(), "nightly")
	_, err = imported.Import(t.Context(), bytes.NewReader(archive))
	require.NoError(t, err)
	assert.Equal(t, contents(t, s.backup()), contents(t, imported))

	s.restore()
	cfg, traffic := faults.Wrap(s.cluster.Config())
	assert.Equal(t, 2, s.via(cfg).deploy(hooked("2")...).Release.Revision)
	assert.Empty(t, traffic.Writes())

	res, err := rollback.New(s.client).Rollback(t.Context(), s.key(), 1)
	require.NoError(t, err)
	require.Len(t, res.Plan.Hooks, 1)
	assert.Equal(t, "note", res.Plan.Hooks[0].Ref.Name)
	assert.Equal(t, "1", s.field("cm", "app", "data.value"))
}
