package drivertest

import (
	"bytes"
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
)

// revisions returns the whole history with its contents.
func (a app) revisions(t *testing.T) (all []*release.Release) {
	t.Helper()
	history, err := a.client.History(t.Context(), a.key)
	require.NoError(t, err)
	for _, summary := range history {
		rel, err := a.client.Get(t.Context(), a.key, summary.Revision)
		require.NoError(t, err)
		all = append(all, rel)
	}
	return all
}

// goesOn checks that a release at version 2 has the given history and no drift, and can be rolled back.
func (a app) goesOn(t *testing.T, history []*release.Release) {
	t.Helper()
	a.isAt(t, 2)
	assert.Equal(t, history, a.revisions(t))
	drift, err := a.client.Drift(t.Context(), a.key)
	require.NoError(t, err)
	assert.True(t, drift.Empty(), drift)
	_, err = rollback.New(a.client).Rollback(t.Context(), a.key, rollback.Previous)
	require.NoError(t, err)
	a.isAt(t, 1)
}

func TestBackupRoundTrip(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(t *testing.T, _ int, driver storage.Driver) {
		ctx, a := t.Context(), installed(t, driver)
		require.NoError(t, a.upgrade(ctx, a.client))
		history := a.revisions(t)
		// Random bytes do not compress, so the backup takes more than one entry.
		secrets, large := env.Get(t).Typed.CoreV1().Secrets(a.key.Namespace), make([]byte, storage.MaxEntrySize+1)
		_, _ = rand.Read(large)
		meta := metav1.ObjectMeta{Name: "large", Labels: map[string]string{"size": "large"}}
		_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"bytes": large}}, metav1.CreateOptions{})
		require.NoError(t, err)

		nightly := backup.New(a.client, release.Key{Namespace: a.key.Namespace, Name: "nightly"})
		_, err = nightly.Save(ctx, backup.Union(backup.Release(a.key), backup.Kinds(a.key.Namespace, "size=large", "Secret")))
		require.NoError(t, err)
		require.NotEmpty(t, a.entries(t, "backup.nightly"))
		a.uninstall(t)
		require.NoError(t, secrets.Delete(ctx, "large", metav1.DeleteOptions{}))

		_, err = nightly.Restore(ctx)
		require.NoError(t, err)
		restored, err := secrets.Get(ctx, "large", metav1.GetOptions{})
		require.NoError(t, err)
		assert.True(t, bytes.Equal(large, restored.Data["bytes"]))
		a.goesOn(t, history)

		require.NoError(t, nightly.Delete(ctx))
		assert.Empty(t, a.entries(t, "backups"))
		assert.Empty(t, a.entries(t, "backup.nightly"))
	})
}

// Each driver copies to the next, so each is once the origin and once the target.
func TestCopyBetweenDrivers(t *testing.T) {
	t.Parallel()
	onEachDriver(t, func(t *testing.T, i int, driver storage.Driver) {
		from := installed(t, driver)
		require.NoError(t, from.upgrade(t.Context(), from.client))
		history := from.revisions(t)
		target := variants()[(i+1)%len(variants())].open(t)
		to := app{key: from.key, driver: target, client: newClient(t, env.Get(t).Config(), target)}
		for range 2 {
			require.NoError(t, from.client.CopyTo(t.Context(), from.key, to.client))
		}
		to.goesOn(t, history)
		assert.Equal(t, history, from.revisions(t), "the original stays")
		to.uninstall(t)
	})
}
