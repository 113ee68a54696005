package volume_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func TestMergeSaysWhichDataIsOld(t *testing.T) {
	s := begin(t, claim)
	// The old backup has no other object than the claim, which the new save has too.
	files := front(1, 0)
	for i, f := range files {
		files[i] = regular(f.Name, []byte(strings.ReplaceAll(string(f.contents), "shop", s.key.Namespace)))
	}
	archive := zipped(t, append(files, regular("volumes/"+s.key.Namespace+"/data.tar", tarOf(t, folder("./"))))...)
	_, err := handle(t, s.store, "a").Import(t.Context(), archive)
	require.NoError(t, err)

	info, err := s.backup(backup.WithExisting(backup.Merge)).Save(t.Context(), backup.Release(s.key))
	require.NoError(t, err)
	assert.Len(t, info.Volumes, 1)
	assert.False(t, info.Consistent)
	require.Len(t, info.Warnings, 1)
	assert.Contains(t, info.Warnings[0], "is that of an earlier save: "+s.key.Namespace+"/data")
}

func TestRetryWithVolumesDoesNotGoByABackupWithout(t *testing.T) {
	s := begin(t, claim, workload("Deployment", ""))
	to := func(image string, b *backup.Backup) error {
		text := claim + "\n---\n" + strings.Replace(workload("Deployment", ""), testcluster.ImageReady, image, 1)
		_, err := upgrade.New(s.client).Upgrade(t.Context(), s.key, manifest.YAML([]byte(text)), upgrade.WithBackup(b))
		return err
	}
	require.Error(t, to(testcluster.ImageInvalid, s.backup()))

	err := to(testcluster.ImageReady, s.backup(volume.WithData(volume.Live)))
	require.ErrorIs(t, err, release.ErrInvalid)
	assert.ErrorContains(t, err, "lacks the data of PersistentVolumeClaim/"+s.key.Namespace+"/data")
	history, err := s.client.History(t.Context(), s.key)
	require.NoError(t, err)
	assert.Len(t, history, 2)
	require.NoError(t, to(testcluster.ImageReady, s.backup(volume.WithData(volume.RestoreOnly))))
}
