package wait_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

// scene is a namespace in which a test acts as the administrator, and a recorded connection for the waiter.
type scene struct {
	*testcluster.Cluster
	t         testing.TB
	ns        string
	ctx       context.Context
	admin     *kube.Cluster
	cluster   *kube.Cluster
	transport *faults.Transport
}

func newScene(t testing.TB) *scene {
	s := &scene{Cluster: env.Get(t), t: t}
	s.ns = s.Namespace(t)
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s.connect(s.Config())
	s.admin = s.cluster
	s.connect(s.Config())
	return s
}

func (s *scene) connect(cfg *rest.Config) {
	cfg, s.transport = faults.Wrap(cfg)
	var err error
	s.cluster, err = kube.New(cfg)
	require.NoError(s.t, err)
	_, err = s.cluster.Discover(s.ctx)
	require.NoError(s.t, err)
	s.transport.Reset()
}

// restrict makes the waiter a user who has only these verbs on these resources, in the namespace.
func (s *scene) restrict(verbs, resources string) {
	s.apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r},
		rules: [{apiGroups: ["*"], resources: [%s], verbs: [%s]}, {apiGroups: [""], resources: [limitranges], verbs: [list]}]}`, resources, verbs))
	s.apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}, subjects: [{kind: User, name: %s}]}`, s.ns))
	s.connect(s.User(s.t, s.ns))
	testcluster.Eventually(s.t, "the role to count", func() bool {
		_, err := s.cluster.Typed().CoreV1().LimitRanges(s.ns).List(s.ctx, metav1.ListOptions{})
		return err == nil
	})
	s.transport.Reset()
}

func parse(t testing.TB, manifest string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(strings.ReplaceAll(manifest, "\t", " ")), &obj.Object))
	return obj
}

func (s *scene) client(obj *unstructured.Unstructured) dynamic.ResourceInterface {
	var r kube.Resource
	testcluster.Eventually(s.t, obj.GetKind()+" to be served", func() bool {
		var err error
		r, err = s.admin.Resource(s.ctx, obj.GroupVersionKind().GroupKind(), "")
		return err == nil
	})
	if r.Namespaced {
		return s.Dynamic.Resource(r.GroupVersionResource).Namespace(s.ns)
	}
	return s.Dynamic.Resource(r.GroupVersionResource)
}

func (s *scene) apply(manifest string) *unstructured.Unstructured {
	s.t.Helper()
	obj := parse(s.t, manifest)
	obj, err := s.client(obj).Apply(s.ctx, obj.GetName(), obj, metav1.ApplyOptions{FieldManager: "test", Force: true})
	require.NoError(s.t, err)
	return obj
}

func (s *scene) patch(obj *unstructured.Unstructured, patch string, subresource ...string) *unstructured.Unstructured {
	s.t.Helper()
	data, err := parse(s.t, patch).MarshalJSON()
	require.NoError(s.t, err)
	obj, err = s.client(obj).Patch(s.ctx, obj.GetName(), types.MergePatchType, data, metav1.PatchOptions{}, subresource...)
	require.NoError(s.t, err)
	return obj
}

func (s *scene) delete(obj *unstructured.Unstructured) {
	s.t.Helper()
	require.NoError(s.t, s.client(obj).Delete(s.ctx, obj.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}

// define makes a kind, Widget, in a group of the test's own, and returns its definition and its API version.
func (s *scene) define(statusProperties string) (*unstructured.Unstructured, string) {
	crd := s.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%[1]s.test},
		spec: {group: %[1]s.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
		subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, properties: {
		spec: {type: object, x-kubernetes-preserve-unknown-fields: true}, status: {type: object, properties: {%[2]s}}}}}}]}}`, s.ns, statusProperties))
	require.NoError(s.t, s.waiter().Ready(s.ctx, written(crd)))
	s.transport.Reset()
	return crd, s.ns + ".test/v1"
}

const withConditions = `conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}`

// waiter takes a workload at its word, unless the test sets a settling time.
func (s *scene) waiter(opts ...wait.Option) *wait.Waiter {
	return wait.New(s.cluster, append([]wait.Option{wait.WithSettle(0)}, opts...)...)
}

func (s *scene) requests(match func(faults.Request) bool) []faults.Request {
	return slices.DeleteFunc(s.transport.Requests(), func(r faults.Request) bool { return !match(r) })
}

func watches(r faults.Request) bool { return r.Watch }

func about(resource string) func(faults.Request) bool {
	return func(r faults.Request) bool { return strings.Contains(r.Path, "/"+resource) }
}

// awaitRequests waits until the waiter has made n such requests.
func (s *scene) awaitRequests(n int, match func(faults.Request) bool) {
	s.t.Helper()
	testcluster.Eventually(s.t, "the waiter's requests", func() bool { return len(s.requests(match)) >= n })
}

// pending is a wait that runs beside the test.
type pending struct {
	t      testing.TB
	done   chan error
	expire func()
	mu     sync.Mutex
	seen   []wait.Status
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct {
	context.Context
	passed chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.passed }

func (e expiring) Err() error {
	select {
	case <-e.passed:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

type verb func(*wait.Waiter, context.Context, ...wait.Target) error

func (s *scene) begin(call verb, target wait.Target, opts ...wait.Option) *pending {
	return s.beginAll(call, []wait.Target{target}, opts...)
}

func (s *scene) beginAll(call verb, targets []wait.Target, opts ...wait.Option) *pending {
	ctx := expiring{Context: context.Background(), passed: make(chan struct{})}
	p := &pending{t: s.t, done: make(chan error, 1), expire: sync.OnceFunc(func() { close(ctx.passed) })}
	context.AfterFunc(s.ctx, p.expire)
	w := s.waiter(append(opts, wait.WithProgress(func(status wait.Status) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.seen = append(p.seen, status)
	}))...)
	go func() { p.done <- call(w, ctx, targets...) }()
	return p
}

// reports waits for a progress report that holds text, and requires that the wait goes on.
func (p *pending) reports(text string) {
	p.t.Helper()
	testcluster.Eventually(p.t, "a report of "+text, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		require.Empty(p.t, p.done, "the wait ended after %v", p.seen)
		return strings.Contains(fmt.Sprint(p.seen), text)
	})
}

func (p *pending) succeeds() {
	p.t.Helper()
	require.NoError(p.t, <-p.done)
}

func (p *pending) timesOut() *wait.Error {
	p.t.Helper()
	p.expire()
	return failure(p.t, <-p.done, context.DeadlineExceeded)
}

func failure(t testing.TB, err, cause error) *wait.Error {
	t.Helper()
	var e *wait.Error
	require.ErrorIs(t, err, cause)
	require.ErrorAs(t, err, &e)
	require.NotEmpty(t, e.Statuses)
	return e
}

func written(obj *unstructured.Unstructured) wait.Target { return wait.Written(kube.RefOf(obj), obj) }

// workload is a manifest with one container, app. extra is added to its spec.
func workload(kind, name, image, extra string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %[2]s, labels: {release: r}}, spec: {selector: {matchLabels: {app: %[2]s}},
		template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: app, image: %q, envFrom: [{configMapRef: {name: settings}}]}]}}, %s}}`,
		kind, name, image, extra)
}

func deployment(name, image string) string { return workload("Deployment", name, image, "") }

func job(name, image, extra string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, labels: {release: r}}, spec: {backoffLimit: 0,
		template: {metadata: {labels: {app: %[1]s}}, spec: {restartPolicy: Never, containers: [{name: app, image: %q}]}}, %s}}`, name, image, extra)
}

func pod(name, image, policy string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}},
		spec: {restartPolicy: %s, containers: [{name: app, image: %q}]}}`, name, policy, image)
}

func configMap(name, metadata string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, %s}}`, name, metadata)
}
