package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/wait"
)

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

func TestOwnNamespaceGoesLastAndOnlyIfEmpty(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-home"
	w.must(w.install(w.source(cm("a", "1")), davit.WithCreateNamespace(true)))
	w.deploy(cm("a", "2"))
	other := w.named("other")
	other.deploy(cm("b", "1"))

	res := w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	assert.Contains(t, w.change(res.Plan, "Namespace/$NS").Reason, "holds release other")
	other.must(other.uninstall(davit.WithAllowDataLoss(true)))
	assert.True(t, w.exists("ns/$NS"), "it is not the other release's")

	w.deploy(cm("a", "3"))
	w.must(w.uninstall(davit.WithAllowDataLoss(true), davit.WithWait(false)))
	assert.False(t, w.exists("ns/$NS"))
	w.must(w.install(w.source(cm("a", "4")), davit.WithCreateNamespace(true)))
	assert.Equal(t, []string{"a=4"}, w.configs(), "an install waits for the old namespace to go")
}

func TestEmptySourceIsRefused(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	require.ErrorIs(t, w.fails(w.upgrade(w.source("# nothing"))), release.ErrInvalid)
	assert.Equal(t, []string{"a=1"}, w.configs())
}

func TestVersionIsNoPartOfIdentity(t *testing.T) {
	w := begin(t)
	autoscaler := "{apiVersion: autoscaling/%s, kind: HorizontalPodAutoscaler, metadata: {name: h}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}}}"
	role := "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}}"
	w.deploy(fmt.Sprintf(autoscaler, "v1"), meta(role, "namespace: ignored"))
	before := []any{w.uid("hpa/h"), w.uid("clusterrole/$NS")}
	w.deploy(fmt.Sprintf(autoscaler, "v2"), role)
	assert.Equal(t, before, []any{w.uid("hpa/h"), w.uid("clusterrole/$NS")})
}

func TestWhatIsNoLongerOursIsNotDeleted(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), cm("adopted", "1"), cm("replaced", "1"), cm("late", "1"))
	other := w.named("other").with()
	other.must(other.install(w.source(cm("adopted", "2")), davit.WithAdoption(release.AdoptAll)))
	w.remove("cm/replaced")
	w.create("someone", cm("replaced", "3"))
	w.create("operator", meta(cm("copied", "4"), "labels: {davit.dev/release: app, davit.dev/namespace: $NS}"))

	// One more is adopted after the plan has been made.
	res := w.must(w.upgrade(w.source(cm("a", "1")), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventApplied {
			other.must(other.upgrade(w.source(cm("adopted", "2"), cm("late", "5")), davit.WithAdoption(release.AdoptAll)))
		}
	})))
	assert.Contains(t, w.change(res.Plan, "ConfigMap/late").Reason, "/other")
	w.must(w.uninstall())
	assert.Equal(t, []string{"adopted=2", "copied=4", "late=5", "replaced=3"}, w.configs())
}

func TestStrangersAreRefusedByName(t *testing.T) {
	w := begin(t)
	w.named("rival").deploy(cm("a", "rival"))
	w.create("kubectl-create", cm("b", "hand"))
	w.create("helm", annotated(cm("c", "helm"), "meta.helm.sh/release-name: chart, meta.helm.sh/release-namespace: there"))
	src := w.source(cm("a", "1"), cm("b", "1"), cm("c", "1"))

	err := w.fails(w.install(src))
	require.ErrorIs(t, err, release.ErrOwnership)
	for _, owner := range []string{"/rival", "kubectl-create", "Helm release there/chart"} {
		assert.ErrorContains(t, err, owner)
	}
	assert.Len(t, release.ObjectErrors(w.fails(w.install(src, davit.WithAdoption(release.AdoptUnowned)))), 1)
	assert.Equal(t, []string{"a=rival", "b=hand", "c=helm"}, w.configs())
	assert.Equal(t, 3, w.must(w.install(src, davit.WithAdoption(release.AdoptAll))).Plan.Count(release.ActionAdopt))
	assert.Equal(t, []string{"a=1", "b=1", "c=1"}, w.configs())
}

func TestStrangerThatAppearsAfterThePlanIsNotTaken(t *testing.T) {
	w := begin(t)
	err := w.fails(w.install(w.source(cm("a", "1")), davit.WithAtomic(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventPlanned {
			w.create("someone", cm("a", "theirs"))
		}
	})))
	require.ErrorIs(t, err, release.ErrOwnership)
	assert.Equal(t, []string{"a=theirs"}, w.configs())
}

func TestRecreate(t *testing.T) {
	w := begin(t)
	web := deployment("web", good)
	w.deploy(web, claim("data"))
	before := w.uid("deploy/web")

	require.ErrorIs(t, w.fails(w.upgrade(w.source(reselected(web), claim("data")))), release.ErrImmutable)
	for _, preflight := range []bool{true, false} {
		err := w.fails(w.upgrade(w.source(spec(reselected(web), "replicas: -1"), claim("data")), davit.WithRecreate(true), davit.WithPreflight(preflight)))
		require.ErrorIs(t, err, release.ErrInvalid)
	}
	err := w.fails(w.upgrade(w.source(web, strings.Replace(claim("data"), "ReadWriteOnce", "ReadWriteMany", 1)), davit.WithRecreate(true)))
	assert.ErrorContains(t, err, "would lose data")
	assert.Equal(t, before, w.uid("deploy/web"), "nothing was deleted")

	res := w.must(w.upgrade(w.source(reselected(web), claim("data")), davit.WithRecreate(true)))
	assert.Contains(t, w.change(res.Plan, "Deployment/web").Reason, "spec.selector")
	assert.NotEqual(t, before, w.uid("deploy/web"))

	before = w.uid("deploy/web")
	w.must(w.upgrade(w.source(annotated(web, "davit.dev/recreate: if-immutable")), davit.WithPreflight(false)))
	assert.NotEqual(t, before, w.uid("deploy/web"))

	w.deploy(annotated(cm("a", "1"), "davit.dev/recreate: always"))
	before = w.uid("cm/a")
	w.deploy(annotated(cm("a", "2"), "davit.dev/recreate: always"))
	assert.NotEqual(t, before, w.uid("cm/a"))
}

func TestDenialIsNoProofOfImmutability(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	before := w.uid("cm/a")
	w.forbid("UPDATE", "a")
	err := w.fails(w.upgrade(w.source(cm("a", "2")), davit.WithRecreate(true)))
	assert.ErrorContains(t, err, "denied request")
	assert.NotErrorIs(t, err, release.ErrImmutable)
	assert.Equal(t, before, w.uid("cm/a"))
}

// forbid puts a policy in force that refuses one operation on one ConfigMap, and returns a function that lifts it.
func (w *world) forbid(operation, name string) (lift func()) {
	w.create("admin", fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $NS},
  spec: {matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [%s], operations: [%s]}],
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}, validations: [{expression: "false"}]}}`, name, operation))
	w.create("admin", `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $NS}, spec: {policyName: $NS, validationActions: [Deny]}}`)
	refused := func() bool {
		objects, dry := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace), []string{metav1.DryRunAll}
		if operation == "DELETE" {
			return objects.Delete(w.Context(), name, metav1.DeleteOptions{DryRun: dry}) != nil
		}
		_, err := objects.Patch(w.Context(), name, "application/merge-patch+json", []byte(`{"data":{"probe":"1"}}`), metav1.PatchOptions{DryRun: dry})
		return err != nil
	}
	testcluster.Eventually(w, "the policy to hold", refused)
	return func() {
		w.remove("validatingadmissionpolicybinding/$NS")
		testcluster.Eventually(w, "the policy to be lifted", func() bool { return !refused() })
	}
}

func TestRecreatedStatefulSetKeepsPodsAndClaims(t *testing.T) {
	w := begin(t)
	retention := "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"
	w.deploy(spec(statefulSet("db", good, "1Gi"), retention))
	set, pod, data := w.uid("sts/db"), w.uid("pod/db-0"), w.uid("pvc/data-db-0")
	w.must(w.upgrade(w.source(spec(statefulSet("db", good, "2Gi"), retention)), davit.WithRecreate(true)))
	assert.NotEqual(t, set, w.uid("sts/db"))
	assert.Equal(t, pod, w.uid("pod/db-0"))
	assert.Equal(t, data, w.uid("pvc/data-db-0"))
	assert.True(t, w.exists("pvc/data-db-0"))
}

func TestUnsafeCRDChanges(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField + ", colour: {type: string}"))
	w.traffic.Reset()
	assert.ErrorContains(t, w.fails(w.upgrade(w.source(crdOf(version("v2", true, sizeField))), davit.WithDryRun(true))), "status.storedVersions")
	err := w.fails(w.upgrade(w.source(strings.Replace(crd(sizeField), "Namespaced", "Cluster", 1)), davit.WithRecreate(true), davit.WithAllowDataLoss(true)))
	assert.ErrorContains(t, err, "back up its resources")
	assert.Empty(t, w.traffic.Writes())
	assert.Contains(t, strings.Join(w.deploy(crd(sizeField)).Plan.Warnings, "\n"), "v1 loses spec.colour")
}

func TestRollbackLeavesTheCRDNewer(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.deploy(crd(sizeField+", colour: {type: string}"), widget("w", "size: 2, colour: red"))
	change := w.change(w.must(w.rollback(rollback.Previous)).Plan, widgets)
	assert.Equal(t, release.ActionKeep, change.Action)
	assert.Contains(t, change.Reason, "newer form")
	assert.Contains(t, w.field(widgets, "spec.versions"), "colour")
	assert.Equal(t, "map[size:1]", w.field("widgets.$NS.test/w", "spec"))
	w.noDrift()
}

func TestKeptCRDThatLosesItsConverter(t *testing.T) {
	w := begin(t)
	converting := spec(crd(sizeField), "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: convert}}}}")
	w.deploy(cm("a", "1"), converting, service("convert"))
	warnings := strings.Join(w.deploy(cm("a", "1")).Plan.Warnings, "\n")
	assert.Contains(t, warnings, w.expand(widgets))
	assert.Contains(t, warnings, w.expand("Service/$NS/convert"))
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

func TestUndoingAFailureSparesWhatItAdopted(t *testing.T) {
	w := begin(t)
	w.create("kubectl-create", cm("theirs", "0"))
	broken := w.source(cm("theirs", "1"), cm("new", "1"), deployment("web", bad))
	var undone *release.RollbackError
	require.ErrorAs(t, w.fails(w.install(broken, davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned))), &undone)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, []string{"theirs=1"}, w.configs())
	assert.Nil(t, w.get("deploy/web"))
	assert.Empty(t, w.records())

	w.remove("cm/theirs")
	w.create("kubectl-create", cm("theirs", "0"))
	w.deploy(cm("a", "1"))
	require.ErrorAs(t, w.fails(w.upgrade(broken, davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned))), &undone)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, []string{"a=1", "theirs=1"}, w.configs())
}

func TestUninstallOfAnOperator(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), deployment("operator", good), meta(widget("w", "size: 1"), "finalizers: [example.test/cleanup]"))
	err := w.fails(w.uninstall(davit.WithTimeout(5 * time.Second)))
	assert.ErrorContains(t, err, "example.test/cleanup")
	assert.True(t, w.exists("deploy/operator"), "it must stay while its resources need it")

	w.must(w.uninstall(davit.WithEvents(func(e release.Event) {
		if e.State == wait.Terminating && e.Ref.Kind == "Widget" {
			assert.True(t, w.exists("deploy/operator"))
			w.edit("operator", "widgets.$NS.test/w", "metadata: {finalizers: null}")
		}
	})))
	assert.Nil(t, w.get("deploy/operator"))
	assert.Empty(t, w.records())
}

func TestUninstallCanOrphan(t *testing.T) {
	w := begin(t)
	w.deploy(workload("StatefulSet", "db", good))
	w.must(w.uninstall(install.WithPropagation(metav1.DeletePropagationOrphan)))
	assert.Nil(t, w.get("sts/db"))
	assert.Empty(t, w.get("pod/db-0").GetOwnerReferences())
}
