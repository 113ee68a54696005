package backup_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

// env is where things are saved. spare has nothing of a test's until that restores into it.
var env, spare testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	spare.Stop()
	os.Exit(code)
}

// site is a test's namespace in one cluster, and a store outside the cluster.
type site struct {
	*testing.T
	cluster *testcluster.Cluster
	client  *davit.Client
	ns      string
	store   storage.Driver
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	c := env.Get(t)
	return &site{T: t, cluster: c, client: connect(t, c.Config()), ns: c.Namespace(t), store: storage.Memory()}
}

func connect(t testing.TB, cfg *rest.Config, opts ...davit.ClientOption) *davit.Client {
	t.Helper()
	client, err := davit.New(cfg, append([]davit.ClientOption{davit.WithTimeout(2 * time.Minute), davit.WithWait(true, wait.WithSettle(0))}, opts...)...)
	require.NoError(t, err)
	return client
}

type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("this test has no cluster")
}

// offline returns a handle for the calls that need no cluster.
func offline(t testing.TB, store storage.Driver, name string) *backup.Backup {
	t.Helper()
	return backup.New(connect(t, &rest.Config{Transport: noNetwork{}}, davit.WithStorage(store)), release.Key{Namespace: "vault", Name: name})
}

// elsewhere returns the same namespace and store in the spare cluster.
func (s *site) elsewhere() *site {
	other := *s
	other.cluster = spare.Get(s)
	other.client = connect(s, other.cluster.Config())
	return &other
}

func (s *site) in(namespace string) *site {
	other := *s
	other.ns = namespace
	return &other
}

// via returns the site as reached through another configuration.
func (s *site) via(cfg *rest.Config, opts ...davit.ClientOption) *site {
	other := *s
	other.client = connect(s, cfg, opts...)
	return &other
}

func (s *site) key() release.Key { return release.Key{Namespace: s.ns, Name: "web"} }

func (s *site) backup() *backup.Backup {
	return backup.New(s.client, release.Key{Namespace: "vault", Name: "nightly"}, backup.WithStorage(s.store))
}

func (s *site) save(selector backup.Selector, opts ...backup.SaveOption) *backup.Info {
	s.Helper()
	info, err := s.backup().Save(s.Context(), selector, opts...)
	require.NoError(s, err)
	return info
}

func (s *site) restore(opts ...backup.RestoreOption) *backup.Report {
	s.Helper()
	report, err := s.backup().Restore(s.Context(), opts...)
	require.NoError(s, err)
	return report
}

// yaml joins documents, with the site's namespace for each $NS.
func (s *site) yaml(documents ...string) []byte {
	return []byte(strings.ReplaceAll(strings.Join(documents, "\n---\n"), "$NS", s.ns))
}

func (s *site) deploy(documents ...string) *release.Result {
	s.Helper()
	res, err := upgrade.New(s.client).Upgrade(s.Context(), s.key(), manifest.YAML(s.yaml(documents...)), upgrade.WithInstall(true))
	require.NoError(s, err)
	return res
}

func (s *site) requireNoDrift() {
	s.Helper()
	plan, err := s.client.Drift(s.Context(), s.key())
	require.NoError(s, err)
	var diff strings.Builder
	require.NoError(s, plan.WriteDiff(&diff))
	require.True(s, plan.Empty(), diff.String())
}

func (s *site) resource(kind string) dynamic.ResourceInterface {
	s.Helper()
	var resource kube.Resource
	testcluster.Eventually(s, "kind "+kind, func() bool {
		var err error
		resource, err = s.client.Cluster().Lookup(s.Context(), strings.ReplaceAll(kind, "$NS", s.ns))
		return err == nil
	})
	if resource.Namespaced {
		return s.cluster.Dynamic.Resource(resource.GroupVersionResource).Namespace(s.ns)
	}
	return s.cluster.Dynamic.Resource(resource.GroupVersionResource)
}

// create makes objects as a user would, each owned by owner if that is set, and returns the last.
func (s *site) create(owner *unstructured.Unstructured, documents ...string) (made *unstructured.Unstructured) {
	s.Helper()
	objects, _, err := manifest.Parse("test", s.yaml(documents...))
	require.NoError(s, err)
	for _, o := range objects {
		if owner != nil {
			o.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())})
		}
		made, err = s.resource(o.GroupVersionKind().GroupKind().String()).Create(s.Context(), o.Unstructured, metav1.CreateOptions{FieldManager: "user"})
		require.NoError(s, err)
	}
	return made
}

func (s *site) get(kind, name string) *unstructured.Unstructured {
	s.Helper()
	obj, err := s.resource(kind).Get(s.Context(), strings.ReplaceAll(name, "$NS", s.ns), metav1.GetOptions{})
	require.NoError(s, err)
	return obj
}

func (s *site) exists(kind, name string) bool {
	s.Helper()
	_, err := s.resource(kind).Get(s.Context(), name, metav1.GetOptions{})
	require.True(s, err == nil || apierrors.IsNotFound(err), err)
	return err == nil
}

// field returns a dotted field of a live object as text, or "" if it is absent.
func (s *site) field(kind, name, path string) string {
	s.Helper()
	value, found, _ := unstructured.NestedFieldNoCopy(s.get(kind, name).Object, strings.Split(path, ".")...)
	if !found {
		return ""
	}
	return fmt.Sprint(value)
}

func (s *site) patch(kind, name, patch string, subresource ...string) {
	s.Helper()
	_, err := s.resource(kind).Patch(s.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "controller"}, subresource...)
	require.NoError(s, err)
}

func (s *site) remove(kind, name string) {
	s.Helper()
	require.NoError(s, s.resource(kind).Delete(s.Context(), name, metav1.DeleteOptions{}))
	testcluster.Eventually(s, name+" to go", func() bool { return !s.exists(kind, name) })
}

// outcomes maps Kind/name to each object's outcome.
func outcomes(report *backup.Report) map[string]backup.Outcome {
	all := map[string]backup.Outcome{}
	for _, o := range report.Objects {
		all[o.Ref.Kind+"/"+o.Ref.Name] = o.Outcome
	}
	return all
}

// contents maps Kind/name to each saved object.
func contents(t testing.TB, b *backup.Backup) map[string]*unstructured.Unstructured {
	t.Helper()
	all := map[string]*unstructured.Unstructured{}
	for obj, err := range b.Objects(context.Background()) {
		require.NoError(t, err)
		all[obj.GetKind()+"/"+obj.GetName()] = obj
	}
	return all
}

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {value: %q}}", name, value)
}

// deployment takes more fields of its container.
func deployment(name, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: sim.test/ready, %s}]}}}}`, name, more)
}

func job(name, image, more string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: %s}]}}, %s}}`, name, image, more)
}

const (
	widgets   = "widgets.$NS.example.com"
	widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example.com}, spec: {
  group: $NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
  subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
)

func widget(name string) string {
	return fmt.Sprintf("{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {name: %s}, spec: {size: 9007199254740993}}", name)
}
