package backup_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func (s *site) requireDriftTo(value string) {
	s.Helper()
	require.Equal(s, value, s.field("cm", "app", "data.value"))
	plan, err := s.client.Drift(s.Context(), s.key())
	require.NoError(s, err)
	require.False(s, plan.Empty())
}

func TestEditInAnArchiveShowsAsDrift(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "shipped"))
	s.save(backup.Release(s.key()))
	var archive, edited bytes.Buffer
	require.NoError(t, s.backup().Export(t.Context(), &archive))
	in, err := gzip.NewReader(&archive)
	require.NoError(t, err)
	files, err := io.ReadAll(in)
	require.NoError(t, err)
	out := gzip.NewWriter(&edited)
	_, err = out.Write(bytes.Replace(files, []byte("value: shipped"), []byte("value: changed"), 1))
	require.NoError(t, err)
	require.NoError(t, out.Close())
	_, err = s.backup().Import(t.Context(), &edited, backup.WithExisting(backup.Replace))
	require.NoError(t, err)

	s.uninstall()
	s.restore()
	s.requireDriftTo("changed")
}

func TestTransformerSetsAnyGoValue(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "shipped"))
	s.save(backup.Kinds(s.ns, "davit.dev/release", "cm"))
	set := func(data any) backup.RestoreOption {
		return backup.WithTransform(func(o *manifest.Object) error {
			o.Object["data"] = data
			return nil
		})
	}
	_, err := s.backup().Restore(t.Context(), set(make(chan int)))
	require.ErrorIs(t, err, release.ErrInvalid)

	s.restore(set(map[string]string{"value": "changed"}), backup.WithOverwrite(true))
	s.requireDriftTo("changed")
}

func TestSaveOfAnUninstalledReleaseWarns(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"))
	s.uninstall(install.WithKeepHistory(true))
	assert.Equal(t, []string{"release " + s.key().String() + " is uninstalled, so only its history is saved"}, s.save(backup.Release(s.key())).Warnings)
}
