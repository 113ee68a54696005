package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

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

func TestRollbackAfterAClaimHasGrown(t *testing.T) {
	w := begin(t)
	w.create("admin", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.test/none, allowVolumeExpansion: true}")
	small := spec(claim("data"), "storageClassName: $NS")
	w.deploy(small, deployment("web", good))
	w.rolledBack(w.upgrade(w.source(strings.Replace(small, "1Gi", "2Gi", 1), deployment("web", bad)), davit.WithAtomic(true)))
	assert.Equal(t, "2Gi", w.field("pvc/data", "spec.resources.requests.storage"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), good)
}

func TestRenamedServiceKeepsItsNodePort(t *testing.T) {
	w := begin(t)
	fixed := func(name string) string {
		return spec(strings.Replace(service(name), "port: 443", "port: 443, nodePort: 30011", 1), "type: NodePort")
	}
	w.deploy(fixed("old"))
	assert.NotEmpty(t, w.change(w.deploy(fixed("new")).Plan, "Service/new").Preparations)
	assert.Nil(t, w.get("svc/old"))
}
