package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func (w *world) purge(refs []kube.Ref, opts ...install.UninstallOption) (*release.Result, error) {
	return install.New(w.client).Purge(w.Context(), w.key, refs, opts...)
}

func leftovers(res *release.Result) (refs []kube.Ref, names []string) {
	for _, c := range res.Leftovers {
		refs, names = append(refs, c.Ref), append(names, c.Ref.Name)
	}
	return refs, names
}

func TestPurgeDeletesWhatUninstallKept(t *testing.T) {
	w := begin(t)
	docs := []string{claim("data"), annotated(cm("marked", "1"), "davit.dev/prune: keep"), cm("plain", "1"), cm("taken", "1"), statefulSet("db", "sim.test/db:1", "1Gi"), crd("")}
	w.deploy(docs...)
	heir := w.named("heir")
	heir.must(heir.install(w.source(cm("taken", "2")), davit.WithAdoption(release.AdoptAll)))
	refs, names := leftovers(w.must(w.uninstall(install.WithKeepHistory(true))))
	assert.ElementsMatch(t, []string{"data", "marked", "data-db-0", w.expand("widgets.$NS.test")}, names)

	w.deploy(docs[0])
	assert.ErrorIs(t, w.fails(w.purge(refs)), release.ErrExists)
	w.must(w.uninstall(install.WithKeepHistory(true)))
	assert.Equal(t, 4, w.must(w.purge(refs, davit.WithDryRun(true))).Plan.Count(release.ActionDelete))
	require.True(t, w.exists("pvc/data"))

	w.create("kubectl-create", claim("stranger"))
	res := w.must(w.purge(append(refs, kube.Ref{Kind: "ConfigMap", Name: "taken"}, kube.Ref{Kind: "PersistentVolumeClaim", Name: "stranger"})))
	assert.Equal(t, "4 delete, 2 keep", res.Plan.String())
	assert.Equal(t, []string{"taken=2"}, w.configs())
	assert.Nil(t, w.get("pvc/data-db-0"))
	assert.True(t, w.exists("pvc/stranger"))
	assert.Len(t, w.statuses(), 4, "the history stays")

	w.traffic.Reset()
	assert.False(t, w.must(w.purge(refs)).Changed)
	assert.Empty(t, w.traffic.Writes())
	assert.ErrorIs(t, w.fails(w.purge([]kube.Ref{{Kind: "ConfigMap", Name: "../x"}})), release.ErrInvalid)
}

func TestPurgeNeedsNeitherHistoryNorNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-own"
	role := `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS, annotations: {davit.dev/prune: keep}}}`
	w.must(w.upgrade(w.source(role, annotated(cm("marked", "1"), "davit.dev/prune: keep")), upgrade.WithInstall(true), davit.WithCreateNamespace(true)))
	refs, _ := leftovers(w.must(w.uninstall()))
	require.Len(t, refs, 3)
	home, marked := kube.Ref{Kind: "Namespace", Name: w.key.Namespace}, kube.Ref{Kind: "ConfigMap", Name: "marked"}
	assert.Equal(t, "1 keep", w.must(w.purge([]kube.Ref{home})).Plan.String(), "it holds an object that is kept, and is not named")
	assert.Equal(t, "2 delete", w.must(w.purge([]kube.Ref{home, marked})).Plan.String())
	require.Nil(t, w.get("namespace/$NS"))
	assert.Equal(t, "1 delete", w.must(w.purge(refs)).Plan.String())
	assert.Nil(t, w.get("clusterrole/$NS"))
}

func TestPurgeSparesAClaimThatIsInUse(t *testing.T) {
	w := begin(t)
	w.deploy(claim("data"), statefulSet("db", "sim.test/db:1", "1Gi"))
	refs, _ := leftovers(w.must(w.uninstall()))
	require.Len(t, refs, 2)
	heir := w.named("heir")
	heir.deploy(statefulSet("db", "sim.test/db:1", "1Gi"), `{apiVersion: v1, kind: Pod, metadata: {name: reader},
	  spec: {containers: [{name: c, image: c}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}`)
	assert.Equal(t, "2 keep", w.must(w.purge(refs)).Plan.String())
	heir.must(heir.uninstall())
	assert.Equal(t, "2 delete", w.must(w.purge(refs)).Plan.String())
}
