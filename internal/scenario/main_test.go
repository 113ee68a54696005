// Package scenario holds the faults that users of other tools have reported, each with the right result,
// as tests of the public API on a real control plane.
package scenario

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

var env testcluster.Shared

// second is another cluster, for what must not be taken from one to the other.
var second = testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}

func TestMain(m *testing.M) {
	if os.Getenv(victimKubeconfig) != "" {
		victim()
	}
	// These tests mostly wait for the cluster, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "6")
	code := m.Run()
	env.Stop()
	second.Stop()
	os.Exit(code)
}

// world is one test's release, in a namespace of its own.
type world struct {
	*testing.T
	cluster *testcluster.Cluster
	kinds   *kube.Cluster
	key     release.Key
	client  *davit.Client
	traffic *faults.Transport
}

func begin(t *testing.T, opts ...davit.ClientOption) *world {
	t.Parallel()
	return beginOn(t, env.Get(t), opts...)
}

func beginOn(t *testing.T, c *testcluster.Cluster, opts ...davit.ClientOption) *world {
	kinds, err := kube.New(c.Config())
	require.NoError(t, err)
	w := &world{T: t, cluster: c, kinds: kinds, key: release.Key{Namespace: c.Namespace(t), Name: "app"}}
	return w.as(c.Config(), opts...)
}

// as returns the same world seen through a new client.
func (w *world) as(cfg *rest.Config, opts ...davit.ClientOption) *world {
	other := *w
	cfg, other.traffic = faults.Wrap(cfg)
	var err error
	opts = append([]davit.ClientOption{davit.WithTimeout(2 * time.Minute), davit.WithWait(true, wait.WithGrace(time.Second), wait.WithSettle(0))}, opts...)
	other.client, err = davit.New(cfg, opts...)
	require.NoError(w, err)
	return &other
}

func (w *world) with(opts ...davit.ClientOption) *world { return w.as(w.cluster.Config(), opts...) }

func (w *world) named(name string) *world {
	other := *w
	other.key.Name = name
	return &other
}

// expand replaces $NS, which also keeps cluster-scoped names and API groups apart.
func (w *world) expand(text string) string { return strings.ReplaceAll(text, "$NS", w.key.Namespace) }

func (w *world) source(docs ...string) manifest.Source {
	return manifest.YAML([]byte(w.expand(strings.Join(docs, "\n---\n"))))
}

func (w *world) install(src manifest.Source, opts ...install.Option) (*release.Result, error) {
	return install.New(w.client).Install(w.Context(), w.key, src, opts...)
}

func (w *world) upgrade(src manifest.Source, opts ...upgrade.Option) (*release.Result, error) {
	return upgrade.New(w.client).Upgrade(w.Context(), w.key, src, opts...)
}

func (w *world) rollback(revision int, opts ...rollback.Option) (*release.Result, error) {
	return rollback.New(w.client).Rollback(w.Context(), w.key, revision, opts...)
}

func (w *world) uninstall(opts ...install.UninstallOption) (*release.Result, error) {
	return install.New(w.client).Uninstall(w.Context(), w.key, opts...)
}

// deploy installs or upgrades, and must succeed.
func (w *world) deploy(docs ...string) *release.Result {
	w.Helper()
	return w.must(w.upgrade(w.source(docs...), upgrade.WithInstall(true)))
}

func (w *world) must(res *release.Result, err error) *release.Result {
	w.Helper()
	require.NoError(w, err)
	return res
}

func (w *world) fails(_ *release.Result, err error) error {
	w.Helper()
	require.Error(w, err)
	return err
}

// object addresses "kind/name", in the test's namespace if the kind has one.
func (w *world) object(id string) (dynamic.ResourceInterface, string) {
	w.Helper()
	kind, name, _ := strings.Cut(w.expand(id), "/")
	var resource kube.Resource
	testcluster.Eventually(w, "the kind "+kind, func() bool {
		var err error
		resource, err = w.kinds.Lookup(w.Context(), kind)
		return err == nil
	})
	if !resource.Namespaced {
		return w.cluster.Dynamic.Resource(resource.GroupVersionResource), name
	}
	return w.cluster.Dynamic.Resource(resource.GroupVersionResource).Namespace(w.key.Namespace), name
}

// get returns nil for an absent object.
func (w *world) get(id string) *unstructured.Unstructured {
	w.Helper()
	objects, name := w.object(id)
	obj, err := objects.Get(w.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(w, err)
	return obj
}

func (w *world) exists(id string) bool {
	obj := w.get(id)
	return obj != nil && obj.GetDeletionTimestamp() == nil
}

func (w *world) uid(id string) types.UID {
	w.Helper()
	obj := w.get(id)
	require.NotNil(w, obj, id)
	return obj.GetUID()
}

// field returns the value at a dotted path as text, or "<nil>".
func (w *world) field(id, path string) string {
	w.Helper()
	obj := w.get(id)
	require.NotNil(w, obj, id)
	value, _, err := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	require.NoError(w, err)
	return fmt.Sprint(value)
}

// create makes an object as another tool would.
func (w *world) create(manager, doc string) *unstructured.Unstructured {
	w.Helper()
	obj := &unstructured.Unstructured{}
	require.NoError(w, yaml.Unmarshal([]byte(w.expand(doc)), obj))
	objects, _ := w.object(obj.GroupVersionKind().GroupKind().String() + "/")
	obj, err := objects.Create(w.Context(), obj, metav1.CreateOptions{FieldManager: manager})
	require.NoError(w, err)
	return obj
}

// edit makes a merge patch, written in YAML, as another tool would.
func (w *world) edit(manager, id, patch string, subresource ...string) {
	w.Helper()
	body, err := yaml.YAMLToJSON([]byte(w.expand(patch)))
	require.NoError(w, err)
	objects, name := w.object(id)
	_, err = objects.Patch(w.Context(), name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: manager}, subresource...)
	require.NoError(w, err)
}

func (w *world) remove(id string) {
	w.Helper()
	objects, name := w.object(id)
	require.NoError(w, objects.Delete(w.Context(), name, metav1.DeleteOptions{}))
	w.awaitGone(id)
}

func (w *world) awaitGone(id string) {
	w.Helper()
	testcluster.Eventually(w, id+" to be gone", func() bool { return w.get(id) == nil })
}

// configs returns name=value for each ConfigMap made by cm.
func (w *world) configs() []string {
	w.Helper()
	list, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).List(w.Context(), metav1.ListOptions{})
	require.NoError(w, err)
	found := []string{}
	for _, item := range list.Items {
		if v, ok := item.Data["v"]; ok {
			found = append(found, item.Name+"="+v)
		}
	}
	return found
}

// records returns the names of the Secrets that hold davit's records.
func (w *world) records() (names []string) {
	w.Helper()
	objects := w.kinds.Metadata().Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(w.key.Namespace)
	list, err := objects.List(w.Context(), metav1.ListOptions{LabelSelector: storage.BucketLabel})
	require.NoError(w, err)
	for _, item := range list.Items {
		names = append(names, item.GetName())
	}
	return names
}

func (w *world) statuses() (all []release.Status) {
	w.Helper()
	history, err := w.client.History(w.Context(), w.key)
	require.NoError(w, err)
	for _, rev := range history {
		all = append(all, rev.Status)
	}
	return all
}

func (w *world) drift() *release.Plan {
	w.Helper()
	plan, err := w.client.Drift(w.Context(), w.key)
	require.NoError(w, err)
	return plan
}

func (w *world) noDrift() {
	w.Helper()
	plan := w.drift()
	require.True(w, plan.Empty(), diffOf(plan))
}

// objectWrites returns the writes since the last reset that were not to records.
func (w *world) objectWrites() []faults.Request {
	return slices.DeleteFunc(w.traffic.Writes(), faults.Request.Record)
}

// writesBesideTheLock returns the writes since the last reset, less those of a head, whose lock is taken beside the dry runs.
func (w *world) writesBesideTheLock() []faults.Request {
	return slices.DeleteFunc(w.traffic.Writes(), func(r faults.Request) bool { return strings.HasSuffix(r.Path, "/davit.releases."+w.key.Name) })
}

func (w *world) change(p *release.Plan, id string) release.Change {
	w.Helper()
	for _, c := range p.Changes {
		if c.Ref.Kind+"/"+c.Ref.Name == w.expand(id) {
			return c
		}
	}
	require.FailNow(w, "not in the plan", "%s\n%s", id, diffOf(p))
	return release.Change{}
}

func diffOf(p *release.Plan) string {
	var text strings.Builder
	_ = p.WriteDiff(&text) // a Builder does not fail
	return text.String()
}

// together runs f for 0 to n-1 at once, as subtests.
func together(t *testing.T, n, limit int, f func(t *testing.T, i int)) {
	var all sync.WaitGroup
	slots := make(chan struct{}, limit)
	for i := range n {
		all.Go(func() {
			slots <- struct{}{}
			defer func() { <-slots }()
			t.Run(fmt.Sprint(i), func(t *testing.T) { f(t, i) })
		})
	}
	all.Wait()
}

func patchAs(manager string) metav1.PatchOptions { return metav1.PatchOptions{FieldManager: manager} }
