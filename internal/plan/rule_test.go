package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/release"
)

func entries(all ...string) string {
	return "uid: u-1, " + ourLabels + ", managedFields: [" + strings.Join(all, ", ") + "]"
}

func entry(manager, operation, owned string) string {
	return fmt.Sprintf("{manager: %s, operation: %s, fieldsV1: {%s}}", manager, operation, owned)
}

func TestSharing(t *testing.T) {
	const (
		web      = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, paused: true, template: {spec: {}}}}"
		replicas = `"f:spec": {"f:replicas": {}}`
		paused   = `"f:spec": {"f:paused": {}}`
		data     = `"f:data": {"f:key": {}}`
		secret   = `{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: ""}}`
	)
	for _, c := range []struct {
		name, doc, live   string
		adopt, autoscaled bool
		takeOver, leave   []string
		handsOver         bool
	}{
		{name: "plain", doc: web, live: entries(entry("davit", "Apply", replicas), entry("kubectl-create", "Update", paused))},
		{name: "adopted", doc: web, adopt: true, live: entries(entry("kubectl-create", "Update", paused), entry("kubectl-edit", "Update", replicas)), takeOver: []string{"kubectl-create"}},
		{name: "after an undo that died", doc: web, live: entries(entry("davit-undo", "Update", paused)), takeOver: []string{"davit-undo"}},
		{name: "untracked and ours too", doc: web, live: entries(entry("davit", "Apply", paused), entry("before-first-apply", "Update", paused)), takeOver: []string{"before-first-apply"}},
		{name: "untracked and others'", doc: web, live: entries(entry("davit", "Apply", paused), entry("before-first-apply", "Update", replicas))},
		{name: "autoscaled", doc: web, autoscaled: true, live: entries(entry("davit", "Apply", replicas)), leave: []string{"spec.replicas"}, handsOver: true},
		{name: "ignored", doc: annotated(web, "davit.dev/ignore-fields: spec.paused"), live: entries(entry("other", "Update", paused)), leave: []string{"spec.paused"}},
		{name: "a filled placeholder", doc: secret, live: entries(entry("issuer", "Update", data)), leave: []string{"data.key"}},
		{name: "filled through stringData", doc: secret, live: entries(entry("davit", "Apply", data), entry("issuer", "Apply", `"f:stringData": {"f:key": {}}`)), leave: []string{"data.key"}, handsOver: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := wanted(t, c.doc, c.live)
			if c.adopt {
				s.Action = release.ActionAdopt
			}
			require.NoError(t, rules(nil).share(&s.Step, c.autoscaled))
			assert.Equal(t, c.takeOver, s.TakeOver)
			assert.Equal(t, c.leave, paths(s.Leave))
			assert.Equal(t, c.handsOver, s.HandOver != nil)
		})
	}
}

func TestPartOfOneValueCannotBeIgnored(t *testing.T) {
	s := wanted(t, annotated("{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {selector: {app: a}, type: NodePort}}", "davit.dev/ignore-fields: spec.selector.app"),
		entries(entry("davit", "Apply", `"f:spec": {"f:selector": {}, "f:type": {}}`)))
	assert.ErrorContains(t, rules(nil).share(&s.Step, false), "takes spec.selector as one value")
}

func TestAccountIsSpelledOutOnlyWhereItWouldStick(t *testing.T) {
	const had = `"f:spec": {"f:template": {"f:spec": {"f:serviceAccountName": {}}}}`
	for _, c := range []struct{ manifest, owned, want string }{
		{"", had, `"serviceAccount":"","serviceAccountName":""`},
		{"serviceAccount: b", had, `"serviceAccount":"b","serviceAccountName":"b"`},
		{"serviceAccountName: b", had, `"spec":{"serviceAccountName":"b"}`},
		{"", "", `"template":{"spec":{}}`},
	} {
		s := wanted(t, "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {"+c.manifest+"}}}}", entries(entry("davit", "Apply", c.owned)))
		require.NoError(t, rules(nil).share(&s.Step, false))
		body, err := s.Body(nil)
		require.NoError(t, err)
		assert.Contains(t, string(body), c.want)
	}
}

func TestWhatAnApplyWouldLeave(t *testing.T) {
	const hook = `"f:spec": {"f:hook": {"f:%s": {}}}`
	for _, c := range []struct {
		name, live, wanted, ours, theirs string
		want                             []string
	}{
		{name: "a default", live: "volumes: [{name: a, emptyDir: {}}, {name: injected}]", wanted: "volumes: [{name: a, configMap: {}}]", want: []string{"spec.volumes[name=a].emptyDir map[]"}},
		{name: "ours, with its defaults", live: "hook: {url: a, port: 443}", ours: fmt.Sprintf(hook, "url")},
		{name: "partly theirs", live: "hook: {url: a, ca: b}", ours: fmt.Sprintf(hook, "url"), theirs: fmt.Sprintf(hook, "ca"), want: []string{"spec.hook map[ca:b]"}},
	} {
		s := wanted(t, config, entries(entry("davit", "Apply", c.ours), entry("injector", "Update", c.theirs)))
		var got []string
		for _, d := range rules(nil).staying(&s.Step, parse(t, "spec: {"+c.live+"}"), parse(t, "spec: {"+c.wanted+"}")) {
			got = append(got, fmt.Sprint(fields.String(d.Path), " ", d.Old))
		}
		assert.Equal(t, c.want, got, c.name)
	}
}

func TestAllocationsThatADryRunDoesNotCheck(t *testing.T) {
	for spec, want := range map[string]string{
		"ports: [{port: 1, nodePort: 30001}]": "", "clusterIP: None": "", "ports: [{port: 1, nodePort: 80}]": "outside the default range", "clusterIP: 10.0.0.9": "is free",
	} {
		s := wanted(t, "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {"+spec+"}}", "")
		s.Action = release.ActionCreate
		assert.Contains(t, uncheckedAllocation(s), want, spec)
		assert.Equal(t, want == "", uncheckedAllocation(s) == "", spec)
	}
}

func TestFinishedJobs(t *testing.T) {
	for status, want := range map[string]bool{
		"active: 1": false, `conditions: [{type: Complete, status: "True"}]`: true, `conditions: [{type: Failed, status: "False"}]`: false, "phase: Failed": true,
	} {
		s := wanted(t, "{apiVersion: batch/v1, kind: Job, metadata: {name: j}}", ours)
		s.Entry.Digest, s.whole = "applied", parse(t, "status: {"+status+"}")
		require.NoError(t, (&judge{draft: &draft{}}).inspectJob(t.Context(), s))
		assert.Equal(t, want, s.MayRecreate, status)
	}
}

func TestClaimThatHasGrown(t *testing.T) {
	for size, left := range map[string]int{"1Gi": 0, "1024Mi": 0, "500Mi": 0, "2Gi": 1} {
		s := wanted(t, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c}, spec: {resources: {requests: {storage: 1Gi}}}}", ours)
		s.whole = parse(t, "spec: {resources: {requests: {storage: "+size+"}}}")
		j := &judge{draft: &draft{Plan: Plan{Rules: rules(nil)}}}
		require.NoError(t, j.inspectClaim(t.Context(), s))
		assert.Len(t, s.Leave, left, size)
		assert.Len(t, j.Warnings, left, size)
	}
}

func TestExcuses(t *testing.T) {
	forbidden := func(message string) error {
		return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "p", errors.New(message))
	}
	binding := parse(t, "roleRef: {kind: Role, name: reader}")
	for _, c := range []struct {
		id       string
		verdict  error
		arriving string
	}{
		{"Pod/p", apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "shop"), "Namespace/shop"},
		{"Pod/p", forbidden(`violates PodSecurity "restricted:latest"`), "Namespace/shop"},
		{"Pod/p", forbidden(`error looking up service account shop/runner: serviceaccount "runner" not found`), "ServiceAccount/runner"},
		{"Pod/p", forbidden("exceeded quota: limit, requested: pods=1"), "ResourceQuota/limit"},
		{"Pod/p", forbidden("maximum cpu usage per Container is 1"), "LimitRange/any"},
		{"Pod/p", forbidden("no PriorityClass with name high was found"), "PriorityClass.scheduling.k8s.io/high"},
		{"RoleBinding.rbac.authorization.k8s.io/b", forbidden("attempting to grant permissions"), "Role.rbac.authorization.k8s.io/reader"},
	} {
		_, verdict := apiserver.Call(t.Context(), apiserver.New(nil, 1), func() (int, error) { return 0, c.verdict })
		assert.NotEmpty(t, Excuse(ref(c.id), binding, verdict, object.Set{ref(c.arriving): true}), c.verdict)
		assert.Empty(t, Excuse(ref(c.id), binding, verdict, object.Set{ref("ServiceAccount/unrelated"): true, ref("ResourceQuota/lim"): true}), c.verdict)
	}
}

func TestQuotaUsage(t *testing.T) {
	const balancer = "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: LoadBalancer, ports: [{port: 1}, {port: 2}]}}"
	const claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c}, spec: {storageClassName: fast, resources: {requests: {storage: 2Gi}}}}"
	const pod = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: a, resources: {requests: {cpu: 600m}}}]}}"
	for _, c := range []struct {
		doc, name, hard, used string
		exceeds               bool
	}{
		{balancer, "services", "2", "0", false}, {balancer, "count/services", "2", "1", true}, {balancer, "services.loadbalancers", "1", "0", true},
		{balancer, "services.nodeports", "3", "0", true}, {balancer, "secrets", "0", "5", false},
		{claim, "requests.storage", "5Gi", "1Gi", false}, {claim, "fast.storageclass.storage.k8s.io/requests.storage", "5Gi", "2Gi", true},
		{pod, "cpu", "1", "0", true}, {pod, "requests.cpu", "2", "500m", false},
		{"{apiVersion: apps/v1, kind: Deployment, metadata: {name: d}}", "count/deployments.apps", "1", "0", true},
	} {
		s, need := wanted(t, c.doc, ""), usage{}
		need.count(s.Resource, s.Want.Tree(), 1)
		need.count(s.Resource, s.Want.Tree(), 1)
		problems := need.exceeds(fields.Tree{"spec": fields.Tree{"hard": fields.Tree{c.name: c.hard}}}, fields.Tree{"used": fields.Tree{c.name: c.used}})
		assert.Equal(t, c.exceeds, len(problems) > 0, c.name)
	}
}

func TestDenialsThatASiblingMayLift(t *testing.T) {
	ingress := parse(t, "{metadata: {name: web}, spec: {tls: [{secretName: cert}], service: web}}")
	for denial, excused := range map[string]bool{
		`secret "cert" not found`: true, "needs cert.": true, "the referenced Secret is not ready": true, "something is missing": true,
		"resource Ingress/shop/web was blocked: hosts must end in .test": false, "no": false,
	} {
		_, verdict := apiserver.Call(t.Context(), apiserver.New(nil, 1), func() (int, error) {
			return 0, apierrors.NewBadRequest(`admission webhook "check.test" denied the request: ` + denial)
		})
		arrivals := object.Set{ref("Secret/cert"): true, ref("Service/web"): true}
		assert.Equal(t, excused, Excuse(ref("Ingress.networking.k8s.io/web"), ingress, verdict, arrivals) != "", denial)
	}
}
