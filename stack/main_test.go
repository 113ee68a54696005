package stack_test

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/wait"
)

// second is another control plane, with no controllers.
var env, second = testcluster.Shared{}, testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait for the cluster
	code := m.Run()
	env.Stop()
	second.Stop()
	os.Exit(code)
}

// world is one test's stack, in a namespace of its own.
type world struct {
	*testing.T
	cluster *testcluster.Cluster
	key     release.Key
	client  *davit.Client
	traffic *faults.Transport
	heard   *events
}

type events struct {
	sync.Mutex
	all []release.Event
}

func begin(t *testing.T) *world {
	t.Parallel()
	return beginOn(t, env.Get(t))
}

func beginOn(t *testing.T, c *testcluster.Cluster) *world {
	return (&world{T: t, cluster: c, key: release.Key{Namespace: c.Namespace(t), Name: "product"}}).with()
}

// with returns the same world seen through a new client.
func (w *world) with(opts ...davit.ClientOption) *world {
	other := *w
	cfg, traffic := faults.Wrap(w.cluster.Config())
	other.traffic, other.heard = traffic, &events{}
	var err error
	other.client, err = davit.New(cfg, append([]davit.ClientOption{
		davit.WithTimeout(2 * time.Minute), davit.WithWait(true, wait.WithGrace(time.Second), wait.WithSettle(0)),
		davit.WithEvents(func(e release.Event) {
			other.heard.Lock()
			defer other.heard.Unlock()
			other.heard.all = append(other.heard.all, e)
		}),
	}, opts...)...)
	require.NoError(w, err)
	return &other
}

func (w *world) source(docs ...string) manifest.Source {
	return manifest.YAML([]byte(strings.ReplaceAll(strings.Join(docs, "\n---\n"), "$NS", w.key.Namespace)))
}

// release returns the release of "NAME NEED...".
func (w *world) release(nameAndNeeds string, docs ...string) stack.Release {
	words := strings.Fields(nameAndNeeds)
	return stack.Release{Name: words[0], Needs: words[1:], Source: w.source(docs...)}
}

func of(releases ...stack.Release) stack.Stack { return stack.Stack{Releases: releases} }

func (w *world) apply(want stack.Stack, opts ...stack.Option) (*stack.Result, error) {
	return stack.New(w.client).Apply(w.Context(), w.key, want, opts...)
}

func (w *world) rollback(revision int, opts ...stack.Option) (*stack.Result, error) {
	return stack.New(w.client).Rollback(w.Context(), w.key, revision, opts...)
}

func (w *world) uninstall(opts ...stack.Option) (*stack.Result, error) {
	return stack.New(w.client).Uninstall(w.Context(), w.key, opts...)
}

func (w *world) must(res *stack.Result, err error) *stack.Result {
	w.Helper()
	require.NoError(w, err)
	return res
}

func (w *world) fails(_ *stack.Result, err error) error {
	w.Helper()
	require.Error(w, err)
	return err
}

// refuses returns the error of an apply that must fail without a write.
func (w *world) refuses(want stack.Stack, opts ...stack.Option) error {
	w.Helper()
	w.traffic.Reset()
	err := w.fails(w.apply(want, opts...))
	require.Empty(w, w.traffic.Writes(), err)
	return err
}

// rests checks that an apply writes nothing, and that nothing has drifted.
func (w *world) rests(want stack.Stack, opts ...stack.Option) {
	w.Helper()
	w.traffic.Reset()
	res := w.must(w.apply(want, opts...))
	require.Empty(w, w.traffic.Writes())
	require.False(w, res.Changed)
	drift, err := stack.New(w.client, opts...).Drift(w.Context(), w.key)
	require.NoError(w, err)
	require.Empty(w, drift.Warnings)
	for _, r := range slices.Concat(res.Plan.Releases, drift.Releases) {
		require.Equal(w, len(r.Plan.Changes), r.Plan.Count(release.ActionUnchanged), "%s: %v", r.ID, r.Plan.Changes)
	}
}

// configs returns name=value@release for each ConfigMap made by cm.
func (w *world) configs() []string {
	w.Helper()
	list, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).List(w.Context(), metav1.ListOptions{})
	require.NoError(w, err)
	found := []string{}
	for _, item := range list.Items {
		if v, ok := item.Data["v"]; ok {
			found = append(found, item.Name+"="+v+"@"+item.Labels[release.LabelName])
		}
	}
	return found
}

func (w *world) uid(name string) types.UID {
	w.Helper()
	live, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Get(w.Context(), name, metav1.GetOptions{})
	require.NoError(w, err)
	return live.UID
}

// records returns the names of the Secrets that hold records.
func (w *world) records() (names []string) {
	w.Helper()
	list, err := w.cluster.Typed.CoreV1().Secrets(w.key.Namespace).List(w.Context(), metav1.ListOptions{LabelSelector: storage.BucketLabel})
	require.NoError(w, err)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

func (w *world) releases() []string {
	w.Helper()
	list, err := w.client.List(w.Context(), release.Query{Namespace: w.key.Namespace})
	require.NoError(w, err)
	found := []string{}
	for _, s := range list {
		found = append(found, s.Name+" "+string(s.Status))
	}
	return found
}

func (w *world) history() (all []string) {
	w.Helper()
	history, err := stack.New(w.client).History(w.Context(), w.key)
	require.NoError(w, err)
	for _, rev := range history {
		all = append(all, fmt.Sprint(rev.Operation, " ", rev.Status))
	}
	return all
}

// order returns "OPERATION NAME" for each run of a release that has ended since the last call.
func (w *world) order() (all []string) {
	w.heard.Lock()
	defer w.heard.Unlock()
	for _, e := range w.heard.all {
		if e.Type == release.EventFinished && e.Cluster != "" {
			all = append(all, fmt.Sprint(e.Operation, " ", e.Key.Name))
		}
	}
	w.heard.all = nil
	return all
}

func (w *world) part(p *stack.Plan, name string) stack.ReleasePlan {
	w.Helper()
	i := slices.IndexFunc(p.Releases, func(r stack.ReleasePlan) bool { return r.Name == name })
	require.GreaterOrEqual(w, i, 0, name)
	return p.Releases[i]
}

func cm(name string, value int) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: "%d"}}`, name, value)
}

// failing passes preflight, and then fails at once.
const failing = `{apiVersion: v1, kind: Pod, metadata: {name: failing}, spec: {restartPolicy: Never, containers: [{name: c, image: ` + testcluster.ImageFail + `}]}}`

const widgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.test},
  spec: {group: $NS.test, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {type: integer}}}}}}}]}}`

const widget = `{apiVersion: $NS.test/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}`
