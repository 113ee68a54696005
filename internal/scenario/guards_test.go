package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
)

// deny has the world's client refused what it reads from the paths with that ending.
func (w *world) deny(ending string) {
	w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, ending) {
			return faults.Respond(req, apierrors.NewForbidden(schema.GroupResource{Resource: ending}, "", errors.New("no right")))
		}
		return next.RoundTrip(req)
	})
}

func TestCRDWhoseResourcesCannotBeListedIsKept(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), cm("a", "1"))
	w.named("other").deploy(widget("theirs", "size: 1"))
	w.create("admin", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS},
  rules: [{apiGroups: ["", apiextensions.k8s.io], resources: ["*"], verbs: ["*"]}]}`)
	w.create("admin", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NS},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NS}, subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: $NS}]}`)
	narrow := w.as(w.cluster.User(t, w.key.Namespace))
	testcluster.Eventually(t, "the rights", func() bool { _, err := narrow.client.History(t.Context(), w.key); return err == nil })

	change := w.change(w.must(narrow.uninstall(davit.WithAllowDataLoss(true))).Plan, widgets)
	assert.Equal(t, release.ActionKeep, change.Action)
	assert.Contains(t, change.Reason, "cannot be listed")
	assert.True(t, w.exists(widgets) && w.exists("widgets.$NS.test/theirs"))
}

func TestCRDThatServesNoVersionIsKept(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), cm("a", "1"))
	w.named("other").deploy(widget("theirs", "size: 1"))
	w.deploy(strings.Replace(crd(sizeField), "served: true", "served: false", 1), cm("a", "1"))
	testcluster.Eventually(t, "the kind to go", func() bool {
		apis, err := w.kinds.Discover(t.Context())
		return err == nil && !strings.Contains(fmt.Sprint(apis.Resources), w.expand("$NS.test/"))
	})
	assert.Contains(t, w.change(w.must(w.uninstall(davit.WithAllowDataLoss(true))).Plan, widgets).Reason, "cannot be listed")
	assert.True(t, w.exists(widgets))
}

func TestNamespaceWhoseContentsCannotBeListedIsKept(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), namespace("$NS-box"))
	w.deny("-box/services")
	res := w.must(w.upgrade(w.source(cm("a", "1")), davit.WithAllowDataLoss(true)))
	assert.Contains(t, w.change(res.Plan, "Namespace/$NS-box").Reason, "cannot be listed")
	assert.True(t, w.exists("ns/$NS-box"))
}

func TestResourceThatMayOwnAClaimIsKept(t *testing.T) {
	for name, unreadable := range map[string]string{"claims": "/persistentvolumeclaims", "owner between": "/configmaps/between"} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			w.deploy(crd(sizeField), widget("db", "size: 1"), cm("plain", "1"))
			w.create("operator", meta(cm("between", "1"), fmt.Sprintf("ownerReferences: [{apiVersion: $NS.test/v1, kind: Widget, name: db, uid: %s}]", w.uid("widgets.$NS.test/db"))))
			w.create("operator", meta(claim("data"), fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: between, uid: %s}]", w.uid("cm/between"))))
			w.deny(unreadable)
			change := w.change(w.deploy(crd(sizeField)).Plan, "Widget/db")
			assert.Equal(t, release.ActionKeep, change.Action)
			assert.Contains(t, change.Reason, "cannot be")
			assert.Equal(t, []string{"between=1"}, w.configs(), "no controller hands claims to a ConfigMap")
		})
	}
}

func TestDeletingACRDSaysWhatGoesWithIt(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("ours", "size: 1"))
	w.create("kubectl-create", widget("one", "size: 1"))
	w.create("kubectl-create", widget("two", "size: 1"))
	w.create("helm", annotated(widget("three", "size: 1"), "meta.helm.sh/release-name: chart, meta.helm.sh/release-namespace: there"))
	plan := w.must(w.uninstall(davit.WithAllowDataLoss(true), davit.WithDryRun(true))).Plan
	const tally = "4 resources go with it: 1 of Helm release there/chart, 2 of kubectl-create, 1 of this release"
	assert.Equal(t, tally, w.change(plan, widgets).Reason)
	assert.Equal(t, []string{w.expand(widgets) + ": " + tally}, plan.Warnings)

	w.create("kubectl-create", annotated(widget("precious", "size: 1"), "helm.sh/resource-policy: keep"))
	assert.Contains(t, w.change(w.must(w.uninstall(davit.WithAllowDataLoss(true))).Plan, widgets).Reason, "precious")
	assert.True(t, w.exists(widgets))
}

func TestRecreatingACRDSparesOtherReleases(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField))
	w.named("other").deploy(widget("theirs", "size: 1"))
	err := w.fails(w.upgrade(w.source(strings.Replace(crd(sizeField), "kind: Widget", "kind: Gadget", 1)), davit.WithRecreate(true), davit.WithAllowDataLoss(true)))
	require.ErrorIs(t, err, release.ErrImmutable)
	assert.ErrorContains(t, err, "theirs")
	assert.True(t, w.exists("widgets.$NS.test/theirs"))
}

func TestDataBearingKindsAreKept(t *testing.T) {
	w := begin(t)
	all := []string{cm("a", "1"), crd(sizeField), namespace("$NS-extra"), claim("data")}
	ids := []string{widgets, "Namespace/$NS-extra", "PersistentVolumeClaim/data"}
	kept := func(res *release.Result) {
		t.Helper()
		for _, id := range ids {
			assert.Equal(t, release.ActionKeep, w.change(res.Plan, id).Action)
			assert.True(t, w.exists(id), id)
		}
	}
	w.deploy(all...)
	before := w.uid("pvc/data")
	kept(w.deploy(cm("a", "1")))
	w.deploy(all...)
	kept(w.must(w.uninstall()))

	require.ErrorIs(t, w.fails(w.named("other").install(w.source(all...))), release.ErrOwnership)
	w.must(w.install(w.source(all...)))
	assert.Equal(t, before, w.uid("pvc/data"), "taken back")

	w.must(w.upgrade(w.source(all[0], all[2]), davit.WithAllowDataLoss(true, "PersistentVolumeClaim")))
	assert.Nil(t, w.get("pvc/data"))
	assert.True(t, w.exists(widgets))
	w.deploy(all...)
	w.must(w.uninstall(davit.WithAllowDataLoss(true), davit.WithWait(false)))
	for _, id := range ids {
		assert.False(t, w.exists(id), id)
	}
}

func TestKeepMarks(t *testing.T) {
	w := begin(t)
	w.deploy(annotated(cm("ours", "1"), "davit.dev/prune: keep"), annotated(cm("helm", "1"), `helm.sh/resource-policy: " Keep"`),
		annotated(cm("stored", "1"), "davit.dev/prune: keep"), cm("live", "1"), cm("plain", "1"),
		namespace("$NS-box"), annotated(meta(cm("inside", "1"), "namespace: $NS-box"), "davit.dev/prune: keep"))
	w.edit("kubectl-edit", "cm/stored", "metadata: {annotations: null}")
	w.edit("kubectl-edit", "cm/live", "metadata: {annotations: {helm.sh/resource-policy: keep}}")
	res := w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	assert.Equal(t, []string{"helm=1", "live=1", "ours=1", "stored=1"}, w.configs())
	assert.Contains(t, w.change(res.Plan, "Namespace/$NS-box").Reason, "inside")
	assert.True(t, w.exists("ns/$NS-box"))
}

func TestEmptySourceIsRefused(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	require.ErrorIs(t, w.fails(w.upgrade(w.source("# nothing"))), release.ErrInvalid)
	assert.Equal(t, []string{"a=1"}, w.configs())
}

func TestOwnerOfAClaimIsKept(t *testing.T) {
	w := begin(t)
	all := []string{cm("a", "1"), cm("grandparent", "1"), spec(statefulSet("db", good, "1Gi"), "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}")}
	w.deploy(all...)
	ownedBy := func(name string) string {
		return fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: %s, uid: %s}]", name, w.uid("cm/"+name))
	}
	w.create("operator", meta(cm("parent", "1"), ownedBy("grandparent")))
	w.create("operator", meta(claim("made"), ownedBy("parent")))

	res := w.deploy(cm("a", "1"))
	assert.Contains(t, w.change(res.Plan, "ConfigMap/grandparent").Reason, "/made would be deleted")
	assert.Equal(t, release.ActionKeep, w.change(res.Plan, "StatefulSet/db").Action)
	assert.True(t, w.exists("cm/grandparent") && w.exists("sts/db"))

	w.deploy(all...)
	w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	w.awaitGone("pvc/made")
}

func TestWhatAnEarlierRunKeptShieldsItsNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-home"
	w.must(w.install(w.source(cm("a", "1"), annotated(cm("precious", "1"), "davit.dev/prune: keep")), davit.WithCreateNamespace(true)))
	w.deploy(cm("a", "2"))
	for range 2 {
		assert.Contains(t, w.change(w.must(w.uninstall(davit.WithAllowDataLoss(true))).Plan, "Namespace/$NS").Reason, "precious")
	}
	assert.True(t, w.exists("ns/$NS"))
}
