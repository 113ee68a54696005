package scenario

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

// abroad returns the same release in a second cluster.
func (w *world) abroad(opts ...davit.ClientOption) *world {
	other := beginOn(w.T, second.Get(w), opts...)
	other.create("admin", "{apiVersion: v1, kind: Namespace, metadata: {name: "+w.key.Namespace+"}}")
	other.key = w.key
	return other
}

// tenant returns a user who has all rights in the release's namespace, and none elsewhere.
func (w *world) tenant() *rest.Config {
	w.create("admin", `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tenant},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: $NS}]}`)
	cfg := w.cluster.User(w, w.key.Namespace)
	probe := w.as(cfg).named("probe")
	testcluster.Eventually(w, "the rights", func() bool { _, err := probe.uninstall(davit.WithDryRun(true)); return err == nil })
	return cfg
}

func (w *world) askedForIdentity() int {
	return len(slices.DeleteFunc(w.traffic.Requests(), func(r faults.Request) bool { return !strings.HasSuffix(r.Path, "/namespaces/kube-system") }))
}

func TestRecordsKnowTheirCluster(t *testing.T) {
	shared := davit.WithStorage(storage.Dir(t.TempDir()))
	staging := begin(t, shared)
	assert.Empty(t, staging.deploy(cm("a", "1")).Plan.Warnings)
	assert.Empty(t, staging.deploy(cm("a", "2")).Plan.Warnings)
	assert.Equal(t, 1, staging.askedForIdentity())
	saved := release.Key{Namespace: staging.key.Namespace, Name: "saved"}
	_, err := backup.New(staging.client, saved).Save(t.Context(), backup.Release(staging.key))
	require.NoError(t, err)

	production, src := staging.abroad(shared), staging.source(cm("a", "3"))
	strict := production.with(shared, davit.WithRequireSameCluster(true))
	assert.ErrorIs(t, strict.fails(strict.upgrade(src)), release.ErrOtherCluster)
	assert.ErrorIs(t, strict.fails(strict.rollback(1)), release.ErrOtherCluster)
	assert.ErrorIs(t, strict.fails(strict.uninstall()), release.ErrOtherCluster)
	assert.ErrorIs(t, failure(strict.client.Repair(t.Context(), strict.key)), release.ErrOtherCluster)
	assert.ErrorIs(t, failure(backup.New(strict.client, saved).Restore(t.Context())), release.ErrOtherCluster)
	assert.Empty(t, strict.traffic.Writes())
	assert.Len(t, staging.statuses(), 2)

	preview := production.must(production.upgrade(src, davit.WithDryRun(true))).Plan
	require.Len(t, preview.Alerts, 1)
	assert.Equal(t, preview.Alerts, preview.Warnings)
	assert.Regexp(t, fmt.Sprintf("^! .*another cluster, %s.*this is %s", staging.cluster.Config().Host, production.cluster.Config().Host), diffOf(preview))

	// A failed attempt does not silence it.
	_ = production.fails(production.upgrade(staging.source(strings.Replace(cm("a", "3"), "name: a", "name: _", 1)), davit.WithPreflight(false)))
	require.Len(t, staging.statuses(), 3)
	assert.Len(t, production.must(production.upgrade(src)).Plan.Alerts, 1)
	assert.Empty(t, strict.must(strict.upgrade(src)).Plan.Alerts)
	assert.Len(t, staging.drift().Alerts, 1)
}

func TestRecordsInTheClusterNeedNoIdentity(t *testing.T) {
	w := begin(t)
	cipher, err := storage.AESGCM(make([]byte, 32))
	require.NoError(t, err)
	own := w.with(davit.WithStorage(storage.Encrypted(storage.ConfigMaps(w.cluster.Typed), cipher))).named("own")
	hub := w.abroad(davit.WithStorage(storage.Secrets(w.cluster.Typed))).named("hub")
	for asked, worlds := range [][]*world{{w, own}, {hub}} {
		for _, w := range worlds {
			w.deploy(cm(w.key.Name, "1"))
			assert.Equal(t, asked, w.askedForIdentity(), w.key.Name)
		}
	}
}

func TestRecordsThatNameNoCluster(t *testing.T) {
	driver := storage.Dir(t.TempDir())
	w := begin(t, davit.WithStorage(driver))
	w.deploy(cm("a", "1"))
	key := storage.Key{Namespace: w.key.Namespace, Bucket: "releases", Name: w.key.Name}
	entry, err := driver.Get(t.Context(), key)
	require.NoError(t, err)
	var head map[string]any
	require.NoError(t, json.Unmarshal(entry.Data, &head))
	assert.EqualValues(t, 1, head["format"])
	delete(head, "sum")
	delete(head["state"].(map[string]any), "cluster")
	entry.Data, err = json.Marshal(head)
	require.NoError(t, err)
	version, err := driver.Put(t.Context(), entry)
	require.NoError(t, err)

	assert.Empty(t, w.deploy(cm("a", "1")).Plan.Warnings)
	entry, err = driver.Get(t.Context(), key)
	require.NoError(t, err)
	assert.Equal(t, version, entry.Version, "an unchanged upgrade writes nothing")

	other := w.abroad(davit.WithStorage(driver), davit.WithRequireSameCluster(true))
	assert.ErrorContains(t, other.fails(other.upgrade(w.source(cm("a", "1")))), "none of their objects")
	w.deploy(cm("a", "2"))
	assert.ErrorContains(t, other.fails(other.upgrade(w.source(cm("a", "1")))), "are about another cluster")
}

func TestATenantGoesByTheAddress(t *testing.T) {
	opts := []davit.ClientOption{davit.WithStorage(storage.Dir(t.TempDir())), davit.WithRequireSameCluster(true)}
	w := begin(t, opts...)
	w.deploy(cm("a", "1"))
	tenant := w.as(w.tenant(), opts...)
	tenant.deploy(cm("a", "2"))
	tenant.deploy(cm("a", "3"))
	assert.Equal(t, 1, tenant.askedForIdentity())

	other := w.abroad(opts...)
	assert.ErrorContains(t, other.fails(other.upgrade(w.source(cm("a", "4")))), "are about another cluster", "the tenant has left the ID in the records")
	other = other.as(other.tenant(), opts...)
	assert.ErrorIs(t, other.fails(other.upgrade(w.source(cm("a", "4")), upgrade.WithInstall(true))), release.ErrOtherCluster)
}
