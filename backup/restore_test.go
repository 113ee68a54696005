package backup_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func gvr(group, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}
}

func TestOwnersAreRelinked(t *testing.T) {
	s := newSite(t)
	s.create(nil, widgetCRD)
	parent := s.create(nil, widget("parent"))
	s.patch(widgets, "parent", `{"status":{"phase":"Built"}}`, "status")
	child := s.create(parent, configMap("child", ""))
	s.create(child, deployment("grandchild", ""))
	s.create(s.create(nil, configMap("left-out", "")), configMap("orphan", ""))
	s.create(s.get("serviceaccount", "default"), configMap("of-account", ""))
	s.save(backup.Union(backup.Kinds(s.ns, "", "cm", "deploy", "widgets."+s.ns+".example.com"),
		backup.Selection{Objects: []kube.Ref{{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition", Name: "widgets." + s.ns + ".example.com"}}}))

	there := s.elsewhere()
	there.create(nil, "{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}")
	testcluster.Eventually(t, "the default account", func() bool { return there.exists("serviceaccount", "default") })
	report := there.restore(backup.WithStatus(true), backup.WithFilter(func(ref kube.Ref) bool { return ref.Name != "left-out" }))

	// The collector is at work: it takes an object whose owner is stale.
	there.create(child, configMap("stale", ""))
	testcluster.Eventually(t, "the collector", func() bool { return !there.exists("cm", "stale") })
	for dependent, owner := range map[*unstructured.Unstructured]*unstructured.Unstructured{
		there.get("cm", "child"):          there.get(widgets, "parent"),
		there.get("deploy", "grandchild"): there.get("cm", "child"),
		there.get("cm", "of-account"):     there.get("serviceaccount", "default"),
	} {
		assert.Equal(t, []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}, dependent.GetOwnerReferences())
	}
	assert.Empty(t, there.get("cm", "orphan").GetOwnerReferences())
	assert.Equal(t, []string{"ConfigMap/" + s.ns + "/orphan is without its owner, ConfigMap left-out, which does not exist"}, report.Warnings)
	assert.Equal(t, "Built", there.field(widgets, "parent", "status.phase"))

	there.remove(widgets, "parent")
	there.restore(backup.WithFilter(func(ref kube.Ref) bool { return ref.Kind == "Widget" }))
	assert.Empty(t, there.field(widgets, "parent", "status"), "status only on request")
}

func TestWhatControllersMakeIsSkipped(t *testing.T) {
	s := newSite(t)
	s.create(nil, deployment("operator", ""), service, job("done", testcluster.ImageReady, ""), job("running", testcluster.ImageHeld, ""),
		"{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: app, image: sim.test/ready}]}}")
	testcluster.Eventually(t, "the workloads", func() bool {
		return s.field("job", "done", "status.completionTime") != "" && s.field("deploy", "operator", "status.readyReplicas") == "1"
	})
	s.save(backup.Namespace(s.ns))
	there := s.elsewhere()
	report := there.restore()
	skipped, created := map[string]bool{}, []string{}
	for _, o := range report.Objects {
		if o.Outcome == backup.Skipped {
			skipped[o.Ref.Kind] = true
			assert.NotEmpty(t, o.Reason)
		} else if o.Outcome == backup.Created && o.Ref.Name != "default" && o.Ref.Name != "kube-root-ca.crt" {
			created = append(created, o.Ref.Kind+"/"+o.Ref.Name)
		}
	}
	assert.Equal(t, map[string]bool{"Pod": true, "ReplicaSet": true, "EndpointSlice": true, "Endpoints": true, "Event": true, "Job": true}, skipped)
	assert.ElementsMatch(t, []string{"Namespace/" + s.ns, "Deployment/operator", "Service/operator", "Job/running", "Pod/bare"}, created)
	assert.False(t, there.exists("job", "done"))
	assert.Contains(t, there.field("job", "running", "spec.selector"), there.get("job", "running").GetUID())
	assert.Equal(t, 1, strings.Count(there.field("pod", "bare", "spec.volumes"), "kube-api-access-"))
	again := there.restore()
	assert.Equal(t, len(again.Objects), again.Count(backup.Unchanged)+again.Count(backup.Skipped), again.Objects)
}

func TestAllocatedIsDroppedAndChosenIsKept(t *testing.T) {
	s := newSite(t)
	svc := "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}"
	s.create(nil,
		fmt.Sprintf(svc, "allocated", "type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]"),
		fmt.Sprintf(svc, "chosen", "type: NodePort, clusterIP: 10.0.0.77, ports: [{name: a, port: 80, nodePort: 30077}, {name: b, port: 81}]"),
		fmt.Sprintf(svc, "headless", "clusterIP: None"),
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}",
		"{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: token, annotations: {kubernetes.io/service-account.name: robot}}}")
	settled := func(s *site) {
		testcluster.Eventually(t, "the claim and the token", func() bool {
			return s.field("pvc", "data", "status.phase") == "Bound" && s.field("secret", "token", "data.token") != ""
		})
	}
	settled(s)
	s.save(backup.Namespace(s.ns))
	s.remove("service", "chosen")

	// Beside the originals, whatever was kept of theirs would collide.
	copied := s.in(s.ns + "-copy")
	mapped := backup.WithNamespaceMap(map[string]string{s.ns: copied.ns})
	copied.restore(mapped)
	settled(copied)
	for _, f := range [][3]string{{"service", "allocated", "spec.clusterIP"}, {"service", "allocated", "spec.healthCheckNodePort"},
		{"service", "allocated", "spec.ports"}, {"pvc", "data", "spec.volumeName"}, {"secret", "token", "data.token"}} {
		assert.NotEqual(t, s.field(f[0], f[1], f[2]), copied.field(f[0], f[1], f[2]), f)
	}
	assert.Equal(t, "10.0.0.77", copied.field("service", "chosen", "spec.clusterIP"))
	assert.Contains(t, copied.field("service", "chosen", "spec.ports"), "nodePort:30077")
	assert.Equal(t, "None", copied.field("service", "headless", "spec.clusterIP"))

	// An overwrite leaves them what they have been given.
	address, volume := copied.field("service", "allocated", "spec.clusterIP"), copied.field("pvc", "data", "spec.volumeName")
	copied.patch("service", "allocated", `{"metadata":{"labels":{"edited":"yes"}}}`)
	copied.patch("pvc", "data", `{"metadata":{"labels":{"edited":"yes"}}}`)
	assert.Equal(t, 2, copied.restore(mapped, backup.WithOverwrite(true)).Count(backup.Updated))
	assert.Equal(t, address, copied.field("service", "allocated", "spec.clusterIP"))
	assert.Equal(t, volume, copied.field("pvc", "data", "spec.volumeName"))
}

func TestClaimFindsItsRetainedVolume(t *testing.T) {
	s := newSite(t)
	s.create(nil, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	testcluster.Eventually(t, "the claim", func() bool { return s.field("pvc", "data", "status.phase") == "Bound" })
	volume := s.field("pvc", "data", "spec.volumeName")
	s.patch("pv", volume, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	s.save(backup.Union(backup.Kinds(s.ns, "", "pvc"), backup.Selection{Objects: []kube.Ref{{Kind: "PersistentVolume", Name: volume}}}))
	s.remove("pvc", "data")
	for _, where := range []*site{s, s.elsewhere()} {
		where.restore()
		assert.Equal(t, "Bound", where.field("pvc", "data", "status.phase"))
		assert.Equal(t, volume, where.field("pvc", "data", "spec.volumeName"))
	}
}

func TestSavedFieldsAreMergedIntoWhatTheClusterMakes(t *testing.T) {
	s := newSite(t)
	there := s.elsewhere()
	there.create(nil, "{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}")
	testcluster.Eventually(t, "the cluster's own objects", func() bool {
		return there.exists("serviceaccount", "default") && there.exists("cm", "kube-root-ca.crt") && s.exists("cm", "kube-root-ca.crt")
	})
	s.patch("serviceaccount", "default", `{"imagePullSecrets":[{"name":"registry"}]}`)
	s.patch("cm", "kube-root-ca.crt", `{"metadata":{"labels":{"seen":"yes"}}}`)
	there.patch("serviceaccount", "default", `{"metadata":{"labels":{"local":"yes"}}}`)
	s.save(backup.Namespace(s.ns))
	authority := there.field("cm", "kube-root-ca.crt", "data")

	assert.Equal(t, 2, there.restore().Count(backup.Updated))
	assert.Equal(t, "[map[name:registry]]", there.field("serviceaccount", "default", "imagePullSecrets"))
	assert.Equal(t, "yes", there.field("serviceaccount", "default", "metadata.labels.local"))
	assert.Equal(t, "yes", there.field("cm", "kube-root-ca.crt", "metadata.labels.seen"))
	assert.Equal(t, authority, there.field("cm", "kube-root-ca.crt", "data"))
	assert.Zero(t, there.restore().Count(backup.Updated))
}

func TestObjectThatExistsAndDiffers(t *testing.T) {
	s := newSite(t)
	for i := range 12 { // enough to be looked for by a list
		s.create(nil, configMap(fmt.Sprint("c", i), "saved"))
	}
	s.create(nil, deployment("web", ""))
	s.save(backup.Kinds(s.ns, "", "cm", "deploy"))
	s.patch("cm", "c0", `{"data":{"value":"edited","added":"x"}}`)
	s.remove("cm", "c1")
	cfg, requests := faults.Wrap(s.cluster.Config())
	watched := s.via(cfg)

	dry := watched.restore(davit.WithDryRun(true), backup.WithOverwrite(true))
	assert.Equal(t, backup.Updated, outcomes(dry)["ConfigMap/c0"])
	assert.Equal(t, backup.Created, outcomes(dry)["ConfigMap/c1"])
	assert.Empty(t, requests.Writes())

	report := s.restore()
	assert.Equal(t, backup.Differs, report.Objects[0].Outcome)
	assert.Equal(t, "the live object differs in data.added, data.value", report.Objects[0].Reason)
	assert.Equal(t, backup.Created, outcomes(report)["ConfigMap/c1"])
	assert.Equal(t, "edited", s.field("cm", "c0", "data.value"))

	assert.Equal(t, 1, s.restore(backup.WithOverwrite(true)).Count(backup.Updated))
	assert.Equal(t, "map[value:saved]", s.field("cm", "c0", "data"))
	again := watched.restore(backup.WithOverwrite(true))
	assert.Equal(t, len(again.Objects), again.Count(backup.Unchanged))
	assert.Empty(t, requests.Writes())
}

func TestDryRunLooksPastWhatIsBeingDeleted(t *testing.T) {
	s := newSite(t)
	const hold = `{"metadata":{"finalizers":["example.com/hold"]}}`
	doomed := s.in(s.cluster.Namespace(t))
	doomed.create(nil, configMap("gone", ""))
	s.create(nil, widgetCRD)
	s.create(nil, widget("gone"), widget("held"))
	s.patch(widgets, "held", hold)
	doomed.patch("ns", doomed.ns, hold)
	crd := "widgets." + s.ns + ".example.com"
	s.save(backup.Union(backup.Kinds(doomed.ns, "", "cm"), backup.Kinds(s.ns, "", crd),
		backup.Selection{Objects: []kube.Ref{{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition", Name: crd}}}))
	doomed.remove("cm", "gone")
	require.NoError(t, s.resource("ns").Delete(t.Context(), doomed.ns, metav1.DeleteOptions{}))
	require.NoError(t, s.resource("crd").Delete(t.Context(), crd, metav1.DeleteOptions{}))

	report := s.restore(davit.WithDryRun(true))
	require.Len(t, report.Objects, 6)
	for _, o := range report.Objects {
		assert.Equal(t, backup.Created, o.Outcome, o.Ref)
		assert.Contains(t, o.Reason, "is being deleted", o.Ref)
	}
}

func TestWrongByteOrKeyIsRefusedBeforeTheFirstWrite(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"))
	s.save(backup.Release(s.key()))
	cfg, requests := faults.Wrap(spare.Get(t).Config())
	there := s.via(cfg)
	chunks, err := s.store.List(t.Context(), storage.Query{Bucket: "backup.nightly"})
	require.NoError(t, err)
	require.Len(t, chunks, 5, "the objects, the index, and the release's history, inventory and revision")
	for _, chunk := range chunks {
		wrong := chunk
		wrong.Data = bytes.Clone(chunk.Data)
		wrong.Data[len(wrong.Data)-1]++
		chunk.Version, err = s.store.Put(t.Context(), wrong)
		require.NoError(t, err)
		_, err = there.backup().Restore(t.Context())
		assert.ErrorIs(t, err, release.ErrDamaged)
		_, err = there.backup().Verify(t.Context())
		assert.ErrorIs(t, err, release.ErrDamaged)
		_, err = s.store.Put(t.Context(), chunk)
		require.NoError(t, err)
	}

	plain := storage.Memory()
	locked := func(key byte) storage.Driver {
		cipher, err := storage.AESGCM(bytes.Repeat([]byte{key}, 32))
		require.NoError(t, err)
		return storage.Encrypted(plain, cipher)
	}
	s.store, there.store = locked(1), locked(2)
	s.save(backup.Release(s.key()))
	_, err = there.backup().Restore(t.Context())
	assert.ErrorIs(t, err, storage.ErrDecrypt)
	assert.Empty(t, requests.Writes())
}

func TestFailuresAreReportedOneByOneAndMasked(t *testing.T) {
	s := newSite(t)
	const password = "correct-horse-battery"
	s.create(nil, configMap("good", ""), configMap("invalid", ""), configMap("refused", ""), configMap("twin", ""), configMap("unknown", ""),
		"{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: "+password+"}}")
	s.save(backup.Kinds(s.ns, "", "cm", "secret"))
	target := s.in(s.cluster.Namespace(t))
	transform := backup.WithTransform(func(o *manifest.Object) error {
		switch o.GetName() {
		case "invalid", "login": // the server quotes what it refuses
			o.SetLabels(map[string]string{"a": password + "!"})
		case "refused":
			return assert.AnError
		case "twin":
			o.SetName("good")
		case "unknown":
			o.Object["colour"] = "red"
		}
		return nil
	})
	for _, dry := range []bool{true, false} {
		var said strings.Builder
		report, err := s.backup().Restore(t.Context(), transform, backup.WithNamespaceMap(map[string]string{s.ns: target.ns}), davit.WithDryRun(dry),
			davit.WithEvents(func(e release.Event) { said.WriteString(e.String()) }))
		assert.ErrorIs(t, err, release.ErrInvalid)
		assert.ErrorIs(t, err, assert.AnError)
		assert.Len(t, release.ObjectErrors(err), 5)
		assert.Equal(t, 5, report.Count(backup.Failed))
		assert.Equal(t, !dry, target.exists("cm", "good"))
		all := fmt.Sprint(err, report, said.String())
		assert.Contains(t, all, "***")
		assert.NotContains(t, all, password)
		assert.NotContains(t, all, base64.StdEncoding.EncodeToString([]byte(password)))
	}
}

func TestRestoreAsTheOriginalUser(t *testing.T) {
	s := newSite(t)
	const annotation = "example.com/creator"
	users := map[string]string{
		"plain": "ann", "json": `{"username":"ann","groups":["shop","system:authenticated"]}`, "no-rights": "bob",
		"system-user": "system:admin", "system-group": `{"username":"ann","groups":["system:masters"]}`,
	}
	for name, user := range users {
		s.create(nil, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, annotations: {%s: %q}}}", name, annotation, user))
	}
	s.create(nil, configMap("nobodys", ""))
	s.save(backup.Kinds(s.ns, "", "cm"))
	target := s.in(s.cluster.Namespace(t))
	target.grant("ann", `{apiGroups: [""], resources: [configmaps], verbs: [create]}`)
	var seen sync.Map
	cfg, _ := faults.Wrap(s.cluster.Config(), func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodPost {
			seen.Store(fmt.Sprint(req.Header["Impersonate-User"], req.Header["Impersonate-Group"]), true)
		}
		return next.RoundTrip(req)
	})
	report, err := s.via(cfg).backup().Restore(t.Context(), backup.WithNamespaceMap(map[string]string{s.ns: target.ns}),
		backup.WithImpersonation(backup.UserFromAnnotation(annotation)))
	require.Len(t, release.ObjectErrors(err), 3)
	for _, o := range report.Objects {
		switch o.Ref.Name {
		case "plain", "json", "nobodys":
			assert.Empty(t, target.get("cm", o.Ref.Name).GetAnnotations())
		case "no-rights":
			assert.True(t, apierrors.IsForbidden(o.Err), o.Err)
		case "system-user", "system-group":
			assert.ErrorContains(t, o.Err, "a system identity is never impersonated")
		}
	}
	var identities []any
	seen.Range(func(identity, _ any) bool {
		identities = append(identities, identity)
		return true
	})
	assert.ElementsMatch(t, []string{"[] []", "[ann] []", "[ann] [shop]", "[bob] []"}, identities)
}

func TestRightsInOneNamespaceAndAShakyServerWillDo(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"), deployment("web", ""))
	s.grant("tenant", `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	cfg, _ := faults.Wrap(s.cluster.User(t, "tenant"), faults.Unavailable(5))
	tenant := s.via(cfg)
	testcluster.Eventually(t, "the role to hold", func() bool {
		_, err := tenant.client.History(t.Context(), s.key())
		return err == nil
	})
	assert.True(t, tenant.save(backup.Release(s.key())).Consistent)
	s.uninstall()
	assert.Equal(t, 2, tenant.restore().Count(backup.Created))
	s.requireNoDrift()
}

func TestAnotherToolGoesOnApplying(t *testing.T) {
	s := newSite(t)
	apply := func(data string) {
		body := "{apiVersion: v1, kind: ConfigMap, metadata: {name: theirs}, data: " + data + "}"
		_, err := s.resource("cm").Patch(t.Context(), "theirs", types.ApplyPatchType, []byte(body), metav1.PatchOptions{FieldManager: "tool"})
		require.NoError(t, err)
	}
	apply("{changed: a, dropped: a}")
	s.save(backup.Kinds(s.ns, "", "cm"))
	s.remove("cm", "theirs")
	s.restore()
	apply("{changed: b}")
	assert.Equal(t, "map[changed:b]", s.field("cm", "theirs", "data"))
}
