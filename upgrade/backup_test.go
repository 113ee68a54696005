package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

func TestWithBackupSavesBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	c, ctx := env.Get(t), t.Context()
	client, err := davit.New(c.Config())
	require.NoError(t, err)
	key := release.Key{Namespace: c.Namespace(t), Name: "web"}
	before := backup.New(client, release.Key{Namespace: key.Namespace, Name: "before"})
	var warnings []string
	to := func(version int, image string) error {
		res, err := upgrade.New(client, upgrade.WithInstall(true), upgrade.WithBackup(before)).Upgrade(ctx, key, manifest.YAML(fmt.Appendf(nil, `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {version: "%d"}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: %s}]}}}}`, version, image)))
		if res != nil {
			warnings = res.Plan.Warnings
		}
		return err
	}
	saved := func() any {
		for obj, err := range before.Objects(ctx) {
			if err == nil && obj.GetKind() == "ConfigMap" {
				return obj.Object["data"].(map[string]any)["version"]
			}
		}
		return nil
	}

	require.NoError(t, to(1, testcluster.ImageReady))
	require.NoError(t, to(1, testcluster.ImageReady))
	assert.Nil(t, saved(), "neither an install nor an idle upgrade saves")
	require.NoError(t, to(2, testcluster.ImageReady))
	assert.Equal(t, "1", saved())
	require.Error(t, to(3, testcluster.ImageInvalid))
	assert.Equal(t, "2", saved())
	require.NoError(t, to(4, testcluster.ImageReady))
	assert.Equal(t, "2", saved(), "what a failed attempt left does not replace the good backup")
	assert.Contains(t, fmt.Sprint(warnings), "before an attempt that failed")

	_, err = before.Save(ctx, backup.Release(key), backup.WithExisting(backup.Replace))
	require.NoError(t, err)
	require.ErrorIs(t, to(5, testcluster.ImageReady), release.ErrExists, "somebody else's backup is not replaced")
	history, err := client.History(ctx, key)
	require.NoError(t, err)
	assert.Len(t, history, 4)
}

func TestWithBackupGetsPastDamagedRecords(t *testing.T) {
	t.Parallel()
	c, ctx, records := env.Get(t), t.Context(), storage.Memory()
	client, err := davit.New(c.Config(), davit.WithStorage(records))
	require.NoError(t, err)
	key := release.Key{Namespace: c.Namespace(t), Name: "web"}
	before := backup.New(client, release.Key{Namespace: key.Namespace, Name: "before"})
	to := func(version int) *release.Result {
		res, err := upgrade.New(client, upgrade.WithInstall(true), upgrade.WithBackup(before)).Upgrade(ctx, key,
			manifest.YAML(fmt.Appendf(nil, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {version: v%d}", version)))
		require.NoError(t, err)
		return res
	}
	to(1)
	to(2)
	head, err := record.Store[record.Release]{Driver: records, Kind: record.KindRelease}.Head(ctx, key)
	require.NoError(t, err)
	for _, blob := range []record.Blob{head.State.Inventory, head.State.Revisions[0].Contents} {
		require.NoError(t, records.Delete(ctx, storage.Key{Namespace: key.Namespace, Bucket: "release.web", Name: blob.Chunks[0].Name}, ""))
	}
	assert.Contains(t, fmt.Sprint(to(3).Plan.Warnings), "is partial: release "+key.String()+" cannot be read: revision 1")

	_, err = before.Restore(ctx, backup.WithOverwrite(true))
	require.NoError(t, err)
	live, err := c.Typed.CoreV1().ConfigMaps(key.Namespace).Get(ctx, "settings", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "v2", live.Data["version"])
	assert.False(t, to(2).Plan.Changes[0].Action.Writes())
}
