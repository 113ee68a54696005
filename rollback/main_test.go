package rollback_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/wait"
)

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

// Containers of three versions. The first has much that the others lack.
const (
	v1 = `{name: app, image: "sim.test/ready:v1", args: [--old], env: [{name: EXTRA, value: "1"}, {name: MODE, value: a}],
		readinessProbe: {httpGet: {port: 80}}}, {name: sidecar, image: "sim.test/ready:side"}`
	v2   = `{name: app, image: "sim.test/ready:v2", env: [{name: MODE, value: b}]}`
	v3   = `{name: app, image: "sim.test/ready:v3", ports: [{containerPort: 80}]}`
	held = `{name: app, image: "sim.test/held"}`
)

// scene is a namespace with workloads of one kind, and a client whose requests are recorded.
type scene struct {
	*testcluster.Cluster
	*rollback.Rollbacker
	t         *testing.T
	ctx       context.Context
	kind, ns  string
	web       kube.Ref
	admin     *davit.Client
	transport *faults.Transport
}

func newScene(t *testing.T, kind string) *scene {
	t.Parallel()
	s := &scene{Cluster: env.Get(t), t: t, kind: kind}
	s.ns = s.Namespace(t)
	s.web = s.ref("web")
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	s.admin = s.newClient(s.Config())
	s.connect(s.Config())
	return s
}

func eachKind(t *testing.T, test func(*testing.T, *scene)) {
	t.Parallel()
	for _, kind := range []string{"Deployment", "DaemonSet", "StatefulSet"} {
		t.Run(kind, func(t *testing.T) { test(t, newScene(t, kind)) })
	}
}

func (s *scene) newClient(cfg *rest.Config, opts ...davit.ClientOption) *davit.Client {
	client, err := davit.New(cfg, append([]davit.ClientOption{davit.WithWait(true, wait.WithSettle(0))}, opts...)...)
	require.NoError(s.t, err)
	return client
}

func (s *scene) connect(cfg *rest.Config) {
	cfg, s.transport = faults.Wrap(cfg)
	s.Rollbacker = rollback.New(s.newClient(cfg))
}

func (s *scene) ref(name string) kube.Ref {
	return kube.Ref{Group: "apps", Kind: s.kind, Namespace: s.ns, Name: name}
}

func (s *scene) workloads() dynamic.ResourceInterface {
	return s.Dynamic.Resource(appsv1.SchemeGroupVersion.WithResource(strings.ToLower(s.kind) + "s")).Namespace(s.ns)
}

// text returns a workload's manifest. All in a scene have one selector, so only ownership tells their histories apart.
func (s *scene) text(name, containers string, spec ...string) []byte {
	return []byte(strings.ReplaceAll(fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [%s]}}, %s}}`, s.kind, name, containers, strings.Join(spec, ", ")), "\t", " "))
}

// apply returns once the controller has seen the change.
func (s *scene) apply(name, containers string, spec ...string) {
	s.t.Helper()
	_, err := s.workloads().Patch(s.ctx, name, types.ApplyPatchType, s.text(name, containers, spec...), metav1.PatchOptions{FieldManager: "test", Force: new(true)})
	require.NoError(s.t, err)
	testcluster.Eventually(s.t, "the controller to see "+name, func() bool {
		live := s.get(name)
		observed, _, _ := unstructured.NestedInt64(live.Object, "status", "observedGeneration")
		return observed == live.GetGeneration()
	})
}

func (s *scene) rollOut(name string, versions ...string) {
	s.t.Helper()
	for _, containers := range versions {
		s.apply(name, containers)
		s.await(name)
	}
}

func (s *scene) await(name string) {
	s.t.Helper()
	require.NoError(s.t, wait.New(s.admin.Cluster(), wait.WithSettle(0)).Ready(s.ctx, wait.Ref(s.ref(name))))
}

func (s *scene) source(containers string) manifest.Source {
	return manifest.YAML(append([]byte("---\n"), s.text("web", containers)...))
}

func (s *scene) patch(patch string) {
	s.t.Helper()
	_, err := s.workloads().Patch(s.ctx, "web", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "someone"})
	require.NoError(s.t, err)
}

func (s *scene) get(name string) *unstructured.Unstructured {
	s.t.Helper()
	live, err := s.workloads().Get(s.ctx, name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return live
}

func (s *scene) template(name string) (template corev1.PodTemplateSpec) {
	s.t.Helper()
	raw, _, _ := unstructured.NestedMap(s.get(name).Object, "spec", "template")
	require.NoError(s.t, runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &template))
	return template
}

func (s *scene) image() string { return s.template("web").Spec.Containers[0].Image }

func (s *scene) pods() []corev1.Pod {
	list, err := s.Typed.CoreV1().Pods(s.ns).List(s.ctx, metav1.ListOptions{})
	require.NoError(s.t, err)
	return list.Items
}

func (s *scene) undo(revision int64, opts ...davit.Option) *rollback.WorkloadResult {
	s.t.Helper()
	result, err := s.Workload(s.ctx, s.web, revision, opts...)
	require.NoError(s.t, err)
	return result
}
