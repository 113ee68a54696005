package scenario

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

// These updates are refused as they stand, and get through with no loss.

func TestLeftoverFieldsDoNotMakeAnUpdateImmutable(t *testing.T) {
	for _, preflight := range []bool{true, false} {
		t.Run(fmt.Sprint("preflight ", preflight), func(t *testing.T) {
			w := begin(t, davit.WithWait(false))
			docs := func(volume, env string) []string {
				return []string{claim("data"), container(pod(deployment("web", good), "volumes: [{name: data, "+volume+"}]"), "env: [{name: A, "+env+"}]"),
					pod(workload("DaemonSet", "agent", good), "volumes: [{name: data, "+volume+"}]")}
			}
			w.deploy(docs("emptyDir: null", "value: a")...)
			w.applyAs("other", "deploy/web", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {minReadySeconds: 3, template: {spec: {containers: [{name: main, env: [{name: A, value: a}]}]}}}}")
			before := w.uid("deploy/web")
			w.must(w.upgrade(w.source(docs("persistentVolumeClaim: {claimName: data}", "valueFrom: {fieldRef: {fieldPath: metadata.name}}")...), davit.WithRecreate(true), davit.WithPreflight(preflight)))
			assert.Equal(t, before, w.uid("deploy/web"))
			for _, id := range []string{"deploy/web", "ds/agent"} {
				assert.Equal(t, "[map[name:data persistentVolumeClaim:map[claimName:data]]]", w.field(id, "spec.template.spec.volumes"))
			}
			assert.NotContains(t, w.field("deploy/web", "spec.template.spec.containers"), "value:a")
			assert.Equal(t, "3", w.field("deploy/web", "spec.minReadySeconds"), "what is not in the way stays")
			w.noDrift()
		})
	}
}

func TestLeftoverInAListThatIsNotKeyedByName(t *testing.T) {
	w := begin(t, davit.WithWait(false))
	web := func(mount string) string {
		return container(pod(deployment("web", good), "volumes: [{name: data, emptyDir: {}}]"), "volumeMounts: [{name: data, mountPath: /data"+mount+"}]")
	}
	w.deploy(web(""))
	w.applyAs("other", "deploy/web", web(", subPath: theirs"))
	next := w.source(web(", subPathExpr: ours"))
	assert.ErrorContains(t, w.fails(w.upgrade(next, davit.WithForceConflicts(false))), "subPath is set by other")
	w.must(w.upgrade(next))
	assert.Contains(t, w.field("deploy/web", "spec.template.spec.containers"), "name:data subPathExpr:ours]")
}

func TestCRDLosesItsConversionWebhook(t *testing.T) {
	for name, next := range map[string]string{"left out": crd(sizeField), "None": spec(crd(sizeField), "conversion: {strategy: None}")} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			w.deploy(spec(crd(sizeField), "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: convert}}}}"))
			w.edit("cainjector", widgets, "spec: {conversion: {webhook: {clientConfig: {caBundle: "+encoded(string(w.cluster.Config().CAData))+"}}}}")
			before := w.uid(widgets)
			w.must(w.upgrade(w.source(next), davit.WithForceConflicts(false)))
			assert.Equal(t, "map[strategy:None]", w.field(widgets, "spec.conversion"))
			assert.Equal(t, before, w.uid(widgets))
		})
	}
}

func (w *world) awaitBound(id string) {
	testcluster.Eventually(w, id+" to be bound", func() bool { return w.field(id, "status.phase") == "Bound" })
}

const class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.test/none, allowVolumeExpansion: %t}"

func TestClaimKeepsWhatCannotBeTakenFromIt(t *testing.T) {
	w := begin(t)
	w.create("admin", fmt.Sprintf(class, true))
	data := spec(claim("data"), "storageClassName: $NS")
	w.deploy(data, cm("a", "1"))
	w.awaitBound("pvc/data")
	before := w.uid("pvc/data")
	w.edit("kubectl-edit", "pvc/data", "spec: {resources: {requests: {storage: 5Gi}}}")

	assert.Contains(t, w.deploy(data, cm("a", "2")).Plan.Warnings, w.expand("PersistentVolumeClaim/$NS/data stays at 5Gi: a claim cannot shrink"))
	w.noDrift()
	w.must(w.upgrade(w.source(meta(claim("data"), "labels: {a: b}")), davit.WithRecreate(true)))
	assert.Equal(t, "5Gi", w.field("pvc/data", "spec.resources.requests.storage"))
	assert.Equal(t, w.key.Namespace, w.field("pvc/data", "spec.storageClassName"))
	w.deploy(strings.Replace(data, "1Gi", "6Gi", 1))
	assert.Equal(t, "6Gi", w.field("pvc/data", "spec.resources.requests.storage"))
	assert.Equal(t, before, w.uid("pvc/data"))
}

func TestClassAllowsWhatItsClaimAsksForInTheSameRun(t *testing.T) {
	w := begin(t)
	data := spec(claim("data"), "storageClassName: $NS")
	w.deploy(fmt.Sprintf(class, false), data)
	w.awaitBound("pvc/data")
	larger := strings.Replace(data, "1Gi", "2Gi", 1)
	assert.ErrorContains(t, w.fails(w.upgrade(w.source(fmt.Sprintf(class, false), larger))), "resize")
	assert.Contains(t, w.change(w.deploy(fmt.Sprintf(class, true), larger).Plan, "PersistentVolumeClaim/data").Unverified, "StorageClass")
	assert.Equal(t, "2Gi", w.field("pvc/data", "spec.resources.requests.storage"))
}

func TestWebhookThatNeedsASiblingOfTheSameRun(t *testing.T) {
	w := begin(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(t, json.NewDecoder(in.Body).Decode(&review))
		_, err := w.cluster.Typed.CoreV1().Secrets(w.key.Namespace).Get(in.Context(), "cert", metav1.GetOptions{})
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil, Result: &metav1.Status{Message: fmt.Sprint(err)}}
		assert.NoError(t, json.NewEncoder(out).Encode(review))
	}))
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	w.create("admin", strings.Replace(webhook("", "services", "CREATE"), "service: {namespace: $NS, name: hook}", fmt.Sprintf("url: %q, caBundle: %s", server.URL, encoded(string(ca))), 1))
	defer w.remove("validatingwebhookconfiguration/$NS")
	testcluster.Eventually(t, "the webhook to deny", func() bool {
		_, err := w.install(w.source(service("web"), secret("other", "a: b")), davit.WithDryRun(true))
		return err != nil
	})
	assert.Contains(t, w.change(w.deploy(service("web"), secret("cert", "a: b")).Plan, "Service/web").Unverified, "Secret")
}

func TestPreflightAddsUpQuota(t *testing.T) {
	w := begin(t, davit.WithWait(false))
	w.create("admin", "{apiVersion: v1, kind: ResourceQuota, metadata: {name: limit}, spec: {hard: {services: 2, requests.storage: 1500Mi}}}")
	testcluster.Eventually(t, "the quota to count", func() bool { return w.field("quota/limit", "status.used") != "<nil>" })
	w.deploy(cm("a", "1"))
	w.traffic.Reset()
	assert.ErrorContains(t, w.fails(w.upgrade(w.source(cm("a", "2"), service("a"), service("b"), service("c")))), "needs 3 more of services, and 2 is left")
	assert.ErrorContains(t, w.fails(w.upgrade(w.source(cm("a", "2"), claim("a"), claim("b")))), "needs 2Gi more of requests.storage")
	assert.Empty(t, w.writesBesideTheLock())
	w.deploy(cm("a", "2"), service("a"), service("b"), claim("a"))
}

func inV2(doc string) string { return strings.Replace(doc, "test/v1", "test/v2", 1) }

func TestManagedFieldsThatNameADroppedVersion(t *testing.T) {
	for name, together := range map[string]bool{"in one run": true, "in an earlier run": false} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			w.deploy(crdOf(version("v1", false, sizeField), version("v2", true, sizeField)), widget("w", "size: 1"))
			w.edit("operator", "widgets.v1.$NS.test/w", "metadata: {labels: {by: operator}}")
			if only := crdOf(version("v2", true, sizeField)); !together {
				w.edit("admin", widgets, "spec: {versions: ["+version("v2", true, sizeField)+"]}")
				testcluster.Eventually(t, "v1 to go", func() bool {
					apis, err := w.kinds.Discover(t.Context())
					return err == nil && !strings.Contains(fmt.Sprint(apis.Resources), w.expand("$NS.test/v1"))
				})
				w.deploy(only, inV2(widget("w", "size: 2")))
			}
			w.deploy(crdOf(version("v2", true, sizeField)), inV2(widget("w", "size: 3")))
			w.deploy(crdOf(version("v2", true, sizeField)), inV2(widget("w", "size: 4")))
			w.must(w.rollback(1))
			assert.Equal(t, "1", w.field("widgets.v2.$NS.test/w", "spec.size"))
			assert.Equal(t, "operator", w.field("widgets.v2.$NS.test/w", "metadata.labels.by"))
		})
	}
}

func TestStoredVersionIsMigrated(t *testing.T) {
	const colour = sizeField + ", colour: {type: string}"
	migrate := davit.WithMigrateStoredVersions(true)
	setUp := func(t *testing.T) *world {
		w := begin(t)
		w.deploy(crd(colour), widget("ours", "size: 1"))
		w.create("someone", widget("theirs", "size: 2, colour: red"))
		return w
	}
	next := func(w *world) (*release.Result, error) {
		return w.upgrade(w.source(crdOf(version("v2", true, colour)), inV2(widget("ours", "size: 1"))), migrate)
	}
	check := func(w *world) {
		assert.Equal(w, "[v2]", w.field(widgets, "status.storedVersions"))
		assert.NotContains(w, w.field(widgets, "spec.versions"), "name:v1")
		testcluster.Eventually(w, "v1 to go", func() bool {
			apis, err := w.kinds.Discover(w.Context())
			return err == nil && !strings.Contains(fmt.Sprint(apis.Resources), w.expand("$NS.test/v1"))
		})
		w.applyAs("someone", "widgets.v2.$NS.test/theirs", inV2(widget("theirs", "size: 3")))
		assert.Equal(w, "map[colour:red size:3]", w.field("widgets.v2.$NS.test/theirs", "spec"))
	}
	t.Run("refusals", func(t *testing.T) {
		w := setUp(t)
		w.traffic.Reset()
		assert.ErrorContains(t, w.fails(w.upgrade(w.source(crdOf(version("v2", true, colour))))), "allow the migration of stored versions")
		assert.ErrorContains(t, w.fails(w.upgrade(w.source(crdOf(version("v2", true, sizeField))), migrate)), "/theirs: by its new CRD, .spec.colour")
		w.edit("admin", widgets, "spec: {versions: ["+version("v1", true, colour+", more: {type: string}")+"]}")
		assert.ErrorIs(t, w.fails(w.upgrade(w.source(crdOf(version("v2", true, colour))), migrate, davit.WithForceConflicts(false))), release.ErrConflict)
		blind := w.with()
		blind.deny("/v1/widgets")
		assert.ErrorContains(t, w.fails(next(blind)), "not all of its resources can be listed")
		assert.Empty(t, w.traffic.Writes())
		assert.Equal(t, []string{"rewrite its resources (2) as v2, and take v1 out of status.storedVersions"}, w.change(w.must(next(w)).Plan, widgets).Preparations)
		check(w)
	})
	for _, k := range []int{5, 6, 8, 10} { // after the new storage version, amid both rounds of rewrites, and after the status
		t.Run(fmt.Sprint("killed after write ", k), func(t *testing.T) {
			w := setUp(t)
			w.crash(k, next)
			w.must(next(w))
			check(w)
		})
	}
}
