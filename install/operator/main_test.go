package operator_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

// scene is a product with a kind and a namespace of its own, and an Operator whose requests are recorded.
type scene struct {
	*testcluster.Cluster
	*operator.Operator
	t         *testing.T
	ctx       context.Context
	ns        string
	key       release.Key
	protocol  operator.Protocol
	admin     *davit.Client
	transport *faults.Transport
}

// newScene moves Kyma's protocol to the test's own group and namespace, and then applies the changes.
func newScene(t *testing.T, changes ...func(*operator.Protocol)) *scene {
	s := &scene{Cluster: env.Get(t), t: t}
	s.ns = s.Namespace(t)
	s.key = release.Key{Namespace: s.ns, Name: "product"}
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	p := operator.Kyma()
	p.Resource.Group, p.Resource.Namespace, p.Deployment.Namespace, p.Config.Namespace = s.ns+".example.com", s.ns, s.ns, s.ns
	for _, change := range changes {
		change(&p)
	}
	s.protocol, s.admin = p, s.newClient(s.Config())
	s.connect(s.Config())
	return s
}

// second is a protocol that shares no habit with Kyma's: its resource has no namespace, it reports in a condition,
// logs plain strings, counts its runs, and leaves the trigger on.
func second(p *operator.Protocol) {
	*p = operator.Protocol{
		Resource:   kube.Ref{Group: p.Resource.Group, Kind: "Platform", Name: "main"},
		Deployment: types.NamespacedName{Name: "platform-operator"},
		Trigger:    operator.Trigger{Label: "example.com/do", Install: "up", Uninstall: "down"},
		Status: operator.Status{
			State: "status.conditions[type=Ready].reason", Description: "status.conditions[type=Ready].message",
			Errors: "status.problems", Run: "status.runs",
			Phases: map[string]operator.Phase{"Busy": operator.InProgress, "Broken": operator.Failed, "Up": operator.Installed, "Down": operator.Uninstalled},
		},
		Config: operator.Config{Suffix: "-settings", Global: "all", ComponentLabel: "example.com/part"},
	}
}

func (s *scene) newClient(cfg *rest.Config) *davit.Client {
	client, err := davit.New(cfg, davit.WithWait(true, wait.WithSettle(0)))
	require.NoError(s.t, err)
	return client
}

func (s *scene) connect(cfg *rest.Config, defaults ...davit.Option) {
	cfg, s.transport = faults.Wrap(cfg)
	s.Operator = operator.New(s.newClient(cfg), s.protocol, defaults...)
}

func yaml(format string, args ...any) manifest.Source {
	return manifest.YAML([]byte("---\n" + strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ")))
}

func plural(p operator.Protocol) string { return strings.ToLower(p.Resource.Kind) + "s" }

// definition has no status subresource, as Kyma's has none.
func definition(p operator.Protocol) manifest.Source {
	scope := "Namespaced"
	if p.Resource.Namespace == "" {
		scope = "Cluster"
	}
	return yaml(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s},
		spec: {group: %[2]s, scope: %[3]s, names: {kind: %[4]s, plural: %[1]s}, versions: [{name: v1alpha1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, plural(p), p.Resource.Group, scope, p.Resource.Kind)
}

// deployment has a selector that changes with the version, so that it cannot be updated.
func deployment(name types.NamespacedName, version, image string) manifest.Source {
	return yaml(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, namespace: %[2]q}, spec: {selector: {matchLabels: {name: %[1]s, version: %[3]s}},
		template: {metadata: {labels: {name: %[1]s, version: %[3]s}}, spec: {containers: [{name: main, image: %[4]q}]}}}}`, name.Name, name.Namespace, version, image)
}

// resource comes as vendors ship it: triggered, and without a namespace.
func resource(p operator.Protocol, version string) manifest.Source {
	return yaml(`{apiVersion: %s/v1alpha1, kind: %s, metadata: {name: %s, labels: {%s: %s}}, spec: {version: %s}}`,
		p.Resource.Group, p.Resource.Kind, p.Resource.Name, p.Trigger.Label, p.Trigger.Install, version)
}

func product(p operator.Protocol, version string, overrides ...operator.Override) manifest.Source {
	return p.Prepare(manifest.Stages(definition(p), deployment(p.Deployment, version, testcluster.ImageReady), resource(p, version), p.Overrides(overrides...)))
}

func (s *scene) deploy(src manifest.Source, opts ...upgrade.Option) *release.Result {
	s.t.Helper()
	result, err := upgrade.New(s.admin, upgrade.WithInstall(true)).Upgrade(s.ctx, s.key, src, opts...)
	require.NoError(s.t, err)
	return result
}

// prepare installs the resource alone, for tests that play the operator by hand.
func (s *scene) prepare() {
	s.t.Helper()
	s.deploy(s.protocol.Prepare(manifest.Stages(definition(s.protocol), resource(s.protocol, "v1"))))
}

func resources(c *testcluster.Cluster, p operator.Protocol) dynamic.ResourceInterface {
	return c.Dynamic.Resource(schema.GroupVersionResource{Group: p.Resource.Group, Version: "v1alpha1", Resource: plural(p)}).Namespace(p.Resource.Namespace)
}

func (s *scene) live() *unstructured.Unstructured {
	s.t.Helper()
	live, err := resources(s.Cluster, s.protocol).Get(s.ctx, s.protocol.Resource.Name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return live
}

func (s *scene) trigger() string { return s.live().GetLabels()[s.protocol.Trigger.Label] }

func (s *scene) patch(patches ...string) {
	s.t.Helper()
	for _, patch := range patches {
		_, err := resources(s.Cluster, s.protocol).Patch(s.ctx, s.protocol.Resource.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		require.NoError(s.t, err)
	}
}

func (s *scene) remove() {
	s.t.Helper()
	require.NoError(s.t, resources(s.Cluster, s.protocol).Delete(s.ctx, s.protocol.Resource.Name, metav1.DeleteOptions{}))
}

func (s *scene) phase() operator.Phase {
	s.t.Helper()
	state, err := s.State(s.ctx)
	require.NoError(s.t, err)
	return state.Phase
}

// follow watches to the end, and calls the nth reaction after the nth state.
func (s *scene) follow(reactions ...func()) (states []string, err error) {
	for state, err := range s.Watch(s.ctx) {
		if err != nil {
			return states, err
		}
		if states = append(states, state.String()); len(states) <= len(reactions) {
			reactions[len(states)-1]()
		}
	}
	return states, nil
}

func (s *scene) patching(patches ...string) func() { return func() { s.patch(patches...) } }
