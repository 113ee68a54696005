package scenario

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestBadUpgradeChangesNothing(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), deployment("web", good), spec(service("db"), "clusterIP: None"))
	w.create("someone", cm("theirs", "1"))
	w.traffic.Reset()
	res, err := w.upgrade(w.source(cm("a", "2"), cm("theirs", "2"), reselected(deployment("web", good)), service("db"), spec(deployment("zz", good), "replicas: -1")))
	require.ErrorIs(t, err, release.ErrImmutable)
	require.ErrorIs(t, err, release.ErrInvalid)
	var named []string
	for _, e := range release.ObjectErrors(err) {
		named = append(named, e.Ref.Name)
	}
	assert.ElementsMatch(t, []string{"theirs", "web", "db", "zz"}, named)
	assert.False(t, res.Changed)
	assert.Empty(t, w.objectWrites())
	assert.Equal(t, []release.Status{deployed}, w.statuses())

	w.must(w.upgrade(w.source(service("db")), davit.WithRecreate(true)))
	assert.NotEqual(t, "None", w.field("svc/db", "spec.clusterIP"))
}

func TestPlanIntoANewNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-new"
	src := w.source(cm("a", "1"), crd(sizeField), widget("w", "size: 1"))
	res := w.must(w.install(src, davit.WithCreateNamespace(true), davit.WithDryRun(true)))
	assert.Contains(t, w.change(res.Plan, "ConfigMap/a").Unverified, "namespace")
	assert.Contains(t, w.change(res.Plan, "Widget/w").Unverified, "CRD")
	assert.Empty(t, w.change(res.Plan, widgets).Unverified)
	assert.Contains(t, diffOf(res.Plan), "+       size: 1")

	err := w.fails(w.install(w.source(crd(sizeField), widget("w", "size: big, colour: red")), davit.WithCreateNamespace(true)))
	assert.ErrorContains(t, err, ".spec.colour is not a known field; .spec.size must be of type integer")
	assert.Empty(t, w.traffic.Writes())

	w.must(w.install(src, davit.WithCreateNamespace(true), davit.WithPlanDigest(res.Plan.Digest)))
	assert.Equal(t, "1", w.field("widgets.$NS.test/w", "spec.size"))
}

func TestCRDGainsAFieldThatIsUsedAtOnce(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.deploy(crd(sizeField+", colour: {type: string}"), widget("w", "size: 1, colour: red"))
	assert.Equal(t, "red", w.field("widgets.$NS.test/w", "spec.colour"))
}

func TestNullsInACustomResource(t *testing.T) {
	w := begin(t)
	definition := crd(sizeField + ", limits: {type: object}, free: {type: object, x-kubernetes-preserve-unknown-fields: true}")
	resource := widget("w", "size: 1, limits: null, free: {drop: null}")
	w.deploy(definition, resource)
	assert.Equal(t, "map[free:map[drop:<nil>] size:1]", w.field("widgets.$NS.test/w", "spec"))
	w.named("other").deploy(strings.Replace(resource, "name: w", "name: x", 1))
	assert.Equal(t, "map[free:map[drop:<nil>] size:1]", w.field("widgets.$NS.test/x", "spec"), "by a CRD that is not the release's")
}

func TestApproval(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	next := w.source(cm("a", "2"))
	reviewed := w.must(w.upgrade(next, davit.WithDryRun(true)))
	assert.Equal(t, release.StatusPending, reviewed.Release.Status)

	no := errors.New("no")
	require.ErrorIs(t, w.fails(w.upgrade(next, davit.WithApproval(func(_ context.Context, p *release.Plan) error {
		assert.Equal(t, reviewed.Plan, p)
		assert.Equal(t, []release.FieldDiff{{Path: "data.v", Live: `"1"`, Wanted: `"2"`}}, p.Changes[0].Diff)
		return no
	}))), no)
	require.ErrorIs(t, w.fails(w.upgrade(w.source(cm("a", "3")), davit.WithPlanDigest(reviewed.Plan.Digest))), release.ErrPlanChanged)
	w.edit("kubectl-edit", "cm/a", "data: {v: edited}")
	require.ErrorIs(t, w.fails(w.upgrade(next, davit.WithPlanDigest(reviewed.Plan.Digest))), release.ErrPlanChanged)
	assert.Equal(t, []release.Status{deployed}, w.statuses())
}

func TestDrift(t *testing.T) {
	w := begin(t)
	docs := []string{cm("deleted", "1"), cm("unlabelled", "1"), cm("putback", "1"), cm("shared", "1"), deployment("web", good+":1")}
	w.deploy(docs...)
	w.remove("cm/deleted")
	w.edit("kubectl-label", "cm/unlabelled", "metadata: {labels: null}")
	w.edit("kubectl-edit", "cm/putback", "data: {v: x}")
	w.edit("kubectl-edit", "cm/putback", `data: {v: "1"}`)
	w.edit("other", "cm/shared", "data: {theirs: x}")
	w.edit("kubectl-set", "deploy/web", "spec: {template: {spec: {containers: [{name: main, image: edited}]}}}")
	w.traffic.Reset()

	plan := w.drift()
	assert.Empty(t, w.traffic.Writes())
	assert.Equal(t, "1 create, 2 update, 2 unchanged", plan.String())
	assert.Equal(t, "it was deleted", w.change(plan, "ConfigMap/deleted").Reason)
	assert.Contains(t, diffOf(plan), `metadata.labels["davit.dev/release"]`)
	assert.Equal(t, []release.FieldDiff{{Path: "spec.template.spec.containers[name=main].image", Live: "edited", Wanted: good + ":1", Manager: "kubectl-set"}},
		w.change(plan, "Deployment/web").Diff)

	err := w.fails(w.upgrade(w.source(docs...), davit.WithForceConflicts(false)))
	require.ErrorIs(t, err, release.ErrConflict)
	assert.ErrorContains(t, err, "image is set by kubectl-set")
	assert.Empty(t, w.objectWrites())
	require.ErrorIs(t, w.fails(w.upgrade(w.source(docs...), davit.WithForceConflicts(false), davit.WithPreflight(false))), release.ErrConflict)

	res := w.deploy(docs...)
	assert.True(t, res.Changed)
	assert.Equal(t, "kubectl-set", w.change(res.Plan, "Deployment/web").Conflicts[0].Manager)
	assert.Equal(t, []release.Status{deployed}, w.statuses(), "mending makes no revision")
	assert.Equal(t, "x", w.field("cm/shared", "data.theirs"))
	w.noDrift()

	w.edit("kubectl-edit", "cm/putback", "data: {v: again}")
	assert.Equal(t, release.ActionUpdate, w.change(w.drift(), "ConfigMap/putback").Action)
}

func TestAutoscalerKeepsItsCount(t *testing.T) {
	w := begin(t)
	// Without metrics the autoscaler never acts, so the test scales in its place.
	autoscaler := func(name string) string {
		return fmt.Sprintf("{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: %s}, spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %[1]s}}}", name)
	}
	w.deploy(spec(deployment("sets", good), "replicas: 2"), spec(deployment("stops", good), "replicas: 2"))
	w.create("someone", autoscaler("sets"))
	w.edit("kube-controller-manager", "deploy/sets", "spec: {replicas: 3}", "scale")
	w.noDrift()

	next := []string{spec(deployment("sets", good+":2"), "replicas: 2"), deployment("stops", good+":2"), autoscaler("stops")}
	assert.NotContains(t, diffOf(w.must(w.upgrade(w.source(next...), davit.WithDryRun(true))).Plan), "  spec.replicas\n")
	res := w.deploy(next...)
	assert.Equal(t, []string{"hand over spec.replicas at its live value"}, w.change(res.Plan, "Deployment/stops").Preparations)
	assert.Equal(t, "3", w.field("deploy/sets", "spec.replicas"))
	assert.Equal(t, "2", w.field("deploy/stops", "spec.replicas"))
	assert.False(t, w.deploy(next...).Changed)

	w.remove("hpa/sets")
	w.deploy(next...)
	assert.Equal(t, "2", w.field("deploy/sets", "spec.replicas"), "the manifest's count is due again")
}

func TestIgnoreFields(t *testing.T) {
	w := begin(t)
	web := func(image, replicas string) string {
		return annotated(spec(deployment("web", image), "replicas: "+replicas), `davit.dev/ignore-fields: "spec.template.spec.containers[name=main].image"`)
	}
	w.deploy(web(good+":1", "1"))
	w.deploy(web(good+":2", "2"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), good+":1")
	assert.Equal(t, "2", w.field("deploy/web", "spec.replicas"))
	w.edit("updater", "deploy/web", "spec: {template: {spec: {containers: [{name: main, image: theirs}]}}}")
	w.noDrift()
	w.deploy(web(good+":3", "1"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), "image:theirs")
}

func TestWhatControllersFillInStays(t *testing.T) {
	w := begin(t)
	docs := func(v string) []string {
		labels := "labels: {v: '" + v + "'}"
		return []string{
			meta(strings.Replace(webhook("none.test", "things", "CREATE"), "clientConfig: {", "clientConfig: {caBundle: Cg==, ", 1), labels),
			meta(`{apiVersion: v1, kind: Secret, metadata: {name: cert}, data: {tls.crt: ""}}`, labels),
			meta(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`, labels),
			"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: none, labels: {}, annotations: {}}, spec: {podSelector: {}, egress: []}}",
		}
	}
	w.deploy(docs("1")...)
	hooks, _ := w.object("validatingwebhookconfiguration/")
	_, err := hooks.Patch(t.Context(), w.key.Namespace, "application/json-patch+json",
		[]byte(`[{"op":"replace","path":"/webhooks/0/clientConfig/caBundle","value":"ZmlsbGVk"}]`), patchAs("cainjector"))
	require.NoError(t, err)
	w.edit("issuer", "secret/cert", "data: {tls.crt: ZmlsbGVk}")
	testcluster.Eventually(t, "the rules", func() bool { return strings.Contains(w.field("clusterrole/$NS", "rules"), "pods") })
	w.noDrift()

	w.must(w.upgrade(w.source(docs("2")...), davit.WithForceConflicts(false)))
	assert.Contains(t, w.field("validatingwebhookconfiguration/$NS", "webhooks"), "ZmlsbGVk")
	assert.Equal(t, "map[tls.crt:ZmlsbGVk]", w.field("secret/cert", "data"))
	assert.Contains(t, w.field("clusterrole/$NS", "rules"), "pods")
	w.noDrift()
}

func TestDroppedFieldsAreGone(t *testing.T) {
	w := begin(t)
	full := func(name string) string { return container(deployment(name, good), "env: [{name: OLD, value: x}]") }
	w.create("kubectl-client-side-apply", full("kubectl"))
	w.create("some-sdk", annotated(full("helm"), "meta.helm.sh/release-name: chart"))
	w.create("kubectl-create", full("later"))
	w.edit("kubectl-edit", "deploy/later", "metadata: {labels: {by: hand}}")
	w.must(w.install(w.source(secret("s", "a: one1, b: two2"), deployment("kubectl", good), deployment("helm", good), full("later")),
		davit.WithAdoption(release.AdoptUnowned), davit.WithForceConflicts(false)))
	w.deploy(secret("s", "a: one1"), deployment("kubectl", good), deployment("helm", good), deployment("later", good))

	assert.Equal(t, "<nil>", w.field("secret/s", "data.b"))
	for _, name := range []string{"kubectl", "helm", "later"} {
		assert.NotContains(t, w.field("deploy/"+name, "spec.template"), "OLD", name)
	}
	assert.Equal(t, "hand", w.field("deploy/later", "metadata.labels.by"))
}

func TestStrategyChangeAndRepeatedKeys(t *testing.T) {
	w := begin(t)
	w.deploy(deployment("web", good), workload("StatefulSet", "db", good))
	before := w.uid("deploy/web")
	res := w.must(w.upgrade(w.source(
		container(spec(deployment("web", good), "strategy: {type: Recreate}"),
			"env: [{name: A, value: first}, {name: A, value: last}], ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}, {containerPort: 53, protocol: TCP}]"),
		spec(workload("StatefulSet", "db", good), "updateStrategy: {type: OnDelete}")), davit.WithRecreate(true)))
	assert.Equal(t, before, w.uid("deploy/web"))
	assert.Equal(t, "map[type:Recreate]", w.field("deploy/web", "spec.strategy"))
	assert.Equal(t, "map[type:OnDelete]", w.field("sts/db", "spec.updateStrategy"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), "env:[map[name:A value:last]]")
	assert.NotEmpty(t, w.change(res.Plan, "Deployment/web").Preparations)
	assert.Len(t, res.Plan.Warnings, 2)
	w.noDrift()

	w.deploy(deployment("web", good))
	assert.Equal(t, "RollingUpdate", w.field("deploy/web", "spec.strategy.type"))
}

func TestServerWarningsReachThePlan(t *testing.T) {
	w := begin(t)
	res := w.deploy(strings.Replace(deployment("web", good), "containers:", "nodeSelector: {beta.kubernetes.io/os: linux}, containers:", 1))
	require.Len(t, res.Plan.Warnings, 1)
	assert.Contains(t, res.Plan.Warnings[0], "deprecated")
}

func TestRestartOnConfig(t *testing.T) {
	w := begin(t)
	uses := func(name string) string {
		return container(deployment(name, good), "envFrom: [{configMapRef: {name: used}}]")
	}
	asks := annotated(uses("asks"), `davit.dev/restart-on-config: "true"`)
	w.deploy(cm("used", "1"), cm("unused", "1"), asks, uses("silent"))
	assert.Equal(t, 1, w.deploy(cm("used", "1"), cm("unused", "2"), asks, uses("silent")).Plan.Count(release.ActionUpdate))
	w.deploy(cm("used", "2"), cm("unused", "2"), asks, uses("silent"))
	assert.Equal(t, "2", w.get("deploy/asks").GetAnnotations()["deployment.kubernetes.io/revision"])
	assert.Equal(t, "1", w.get("deploy/silent").GetAnnotations()["deployment.kubernetes.io/revision"])
	w.noDrift()
}

func TestChangedJobs(t *testing.T) {
	w := begin(t)
	w.deploy(job("once", good+":1"))
	res := w.must(w.upgrade(w.source(job("once", held)), davit.WithWait(false)))
	assert.Equal(t, release.ActionRecreate, w.change(res.Plan, "Job/once").Action, "a finished one, unasked")
	require.ErrorIs(t, w.fails(w.upgrade(w.source(job("once", good+":2")))), release.ErrImmutable, "not a running one")
	w.must(w.upgrade(w.source(job("once", good+":2")), davit.WithRecreate(true)))
}

func TestJobRemovedByItsTTL(t *testing.T) {
	w := begin(t)
	once := spec(job("once", good), "ttlSecondsAfterFinished: 0")
	w.deploy(once, cm("a", "1"))
	w.awaitGone("job/once")
	w.noDrift()
	w.traffic.Reset()
	w.deploy(once, cm("a", "2"))
	w.deploy(once, cm("a", "3"))
	assert.Len(t, w.objectWrites(), 2)
	assert.Nil(t, w.get("job/once"))
}

func TestSourceHoldsItsOwnNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-own"
	w.must(w.install(w.source(namespace("$NS"), cm("a", "1"), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}",
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: main, image: x}]}}")))
	assert.Equal(t, "false", w.field("sa/default", "automountServiceAccountToken"))
	w.must(w.upgrade(w.source(cm("a", "2")), davit.WithAllowDataLoss(true)))
	assert.True(t, w.exists("ns/$NS"), "it holds the records")
}

func TestCreateOnly(t *testing.T) {
	w := begin(t)
	password := func(value string) string {
		return annotated(secret("db", "password: "+value), `davit.dev/create-only: "true"`)
	}
	w.deploy(password("first"))
	w.deploy(password("second"))
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("first")), w.field("secret/db", "data.password"))
	w.noDrift()

	other := w.named("other")
	other.must(other.install(w.source(password("third")), davit.WithAdoption(release.AdoptAll)))
	assert.Equal(t, base64.StdEncoding.EncodeToString([]byte("first")), w.field("secret/db", "data.password"))
	assert.Equal(t, "other", w.get("secret/db").GetLabels()[release.LabelName])
}

func TestSecretValuesAreNeverReported(t *testing.T) {
	var mu sync.Mutex
	var told strings.Builder
	tell := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintf(&told, format+"\n", args...)
	}
	w := begin(t, davit.WithLogger(davit.Printf(tell)), davit.WithEvents(func(e release.Event) { tell("%+v %v", e, e.Err) }), davit.WithDiff(true))
	report := func(res *release.Result, err error) error {
		encoded, _ := json.Marshal(res)
		tell("%s %v", encoded, err)
		if res != nil {
			tell("%s", diffOf(res.Plan))
		}
		var status *apierrors.StatusError
		var waited *wait.Error
		if errors.As(err, &status) {
			tell("%+v", status.ErrStatus)
		} else if errors.As(err, &waited) {
			tell("%+v", waited.Statuses)
		}
		return err
	}
	values := []string{"hunter-one", "hunter-two", "hunter-hand", "hunter-echo", "hunter-bad", "7654321", "simulated crash"}
	w.create("kubectl-client-side-apply", annotated(secret("s", "a: hunter-one"), `kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"a":"hunter-one"}}'`))
	require.NoError(t, report(w.install(w.source(secret("s", "a: hunter-two"), secret("new", "a: hunter-two"), cm("copy", "url://hunter-two@db")), davit.WithAdoption(release.AdoptUnowned))))
	w.edit("kubectl-edit", "secret/s", "stringData: {a: hunter-hand}")
	tell("%s", diffOf(w.drift()))
	require.Error(t, report(w.upgrade(w.source(secret("s", "a: 7654321")))))
	require.Error(t, report(w.upgrade(w.source("{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: hunter-bad}}"))))

	// A webhook, say, that repeats what it was sent.
	remove := w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != http.MethodPatch {
			return next.RoundTrip(req)
		}
		body, _ := io.ReadAll(req.Body)
		return faults.Respond(req, apierrors.NewBadRequest("refused hunter-echo in "+string(body)))
	})
	require.ErrorContains(t, report(w.upgrade(w.source(secret("s", "a: hunter-echo")))), "refused *** in")
	remove()

	require.ErrorContains(t, report(w.upgrade(w.source(secret("s", "a: simulated crash"), deployment("web", testcluster.ImageCrashLoop)))), "fatal: ***")
	history, err := w.client.History(t.Context(), w.key)
	require.NoError(t, err)
	statuses, err := w.client.Status(t.Context(), w.key)
	require.NoError(t, err)
	tell("%+v %+v", history, statuses)

	assert.Contains(t, told.String(), "data.a (set by kubectl-edit)")
	for _, value := range values {
		assert.NotContains(t, told.String(), value)
		assert.NotContains(t, told.String(), base64.StdEncoding.EncodeToString([]byte(value)))
	}
}

func TestRightsThatArriveInTheRun(t *testing.T) {
	w := begin(t)
	w.create("admin", "{apiVersion: v1, kind: ResourceQuota, metadata: {name: limit}, spec: {hard: {count/services: 0}}}")
	testcluster.Eventually(t, "the quota to count", func() bool { return w.field("quota/limit", "status.used") != "<nil>" })
	raised := "{apiVersion: v1, kind: ResourceQuota, metadata: {name: limit}, spec: {hard: {count/services: 1}}}"
	assert.ErrorContains(t, w.fails(w.install(w.source(service("web")))), "exceeded quota")
	res := w.must(w.install(w.source(service("web"), raised, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}",
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: runner, containers: [{name: main, image: x}]}}"), davit.WithAdoption(release.AdoptUnowned)))
	assert.Contains(t, w.change(res.Plan, "Service/web").Unverified, "ResourceQuota")
	assert.Contains(t, w.change(res.Plan, "Pod/p").Unverified, "ServiceAccount")
}

func TestListThatItsCRDTurnsIntoAMapStillLosesItems(t *testing.T) {
	w := begin(t)
	groups := "groups: {type: array, %s items: {type: object, required: [name], properties: {name: {type: string}, old: {type: string}}}}"
	w.deploy(crd(fmt.Sprintf(groups, "")), widget("w", "groups: [{name: a, old: x}, {name: b}]"))
	keyed := crd(fmt.Sprintf(groups, "x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],") + ", " + sizeField)
	w.deploy(keyed, widget("w", "size: 1, groups: [{name: a}, {name: c}]")) // the new field makes sure that the new CRD is in force
	assert.Equal(t, "[map[name:a] map[name:c]]", w.field("widgets.$NS.test/w", "spec.groups"))
	w.noDrift()
}
