package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func TestWithBackupSavesBeforeTheFirstWrite(t *testing.T) {
	t.Parallel()
	c, ctx := env.Get(t), t.Context()
	client, err := davit.New(c.Config())
	require.NoError(t, err)
	key := release.Key{Namespace: c.Namespace(t), Name: "web"}
	before := backup.New(client, release.Key{Namespace: key.Namespace, Name: "before"})
	to := func(version int, image string) error {
		_, err := upgrade.New(client, upgrade.WithInstall(true), upgrade.WithBackup(before)).Upgrade(ctx, key, manifest.YAML(fmt.Appendf(nil, `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {version: "%d"}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: %s}]}}}}`, version, image)))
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

	_, err = before.Save(ctx, backup.Release(key), backup.WithExisting(backup.Replace))
	require.NoError(t, err)
	require.ErrorIs(t, to(5, testcluster.ImageReady), release.ErrExists, "somebody else's backup is not replaced")
	history, err := client.History(ctx, key)
	require.NoError(t, err)
	assert.Len(t, history, 4)
}
