package scenario

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

const (
	deployed    = release.StatusDeployed
	superseded  = release.StatusSuperseded
	failed      = release.StatusFailed
	interrupted = release.StatusInterrupted
)

func TestWholeLife(t *testing.T) {
	w := begin(t)
	v1, v2 := w.source(cm("a", "1"), cm("b", "1"), deployment("web", good+":1")), w.source(cm("a", "2"), cm("c", "2"), deployment("web", good+":2"))

	require.ErrorIs(t, w.fails(w.upgrade(v1)), release.ErrNotFound)
	res := w.must(w.install(v1, davit.WithDescription("first"), davit.WithLabels(map[string]string{"team": "shop"}), davit.WithAnnotations(map[string]string{"commit": "abc"})))
	assert.True(t, res.Changed)
	assert.Equal(t, "1", w.field("deploy/web", "status.availableReplicas"), "it waited")
	assert.Equal(t, map[string]string{release.LabelName: "app", release.LabelNamespace: w.key.Namespace}, w.get("deploy/web").GetLabels())
	assert.Equal(t, "map[app:web]", w.field("deploy/web", "spec.template.metadata.labels"))
	assert.False(t, w.must(w.install(v1)).Changed)
	require.ErrorIs(t, w.fails(w.install(v2)), release.ErrExists)

	res = w.must(w.upgrade(v2))
	assert.Equal(t, "1 create, 2 update, 1 delete", res.Plan.String())
	assert.Equal(t, []string{"a=2", "c=2"}, w.configs())

	res = w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"a=1", "b=1"}, w.configs())
	assert.Equal(t, 1, res.Release.RolledBackTo)
	assert.Equal(t, []release.Status{superseded, superseded, deployed}, w.statuses())

	first, err := w.client.Get(t.Context(), w.key, 1)
	require.NoError(t, err)
	assert.Equal(t, "first", first.Description)
	assert.Equal(t, "abc", first.Annotations["commit"])
	assert.Equal(t, []string{good + ":1"}, first.Images)
	assert.False(t, first.Finished.Before(first.Started))
	assert.Len(t, first.Objects(), 3)
	_, err = w.client.Get(t.Context(), w.key, 9)
	require.ErrorIs(t, err, release.ErrNotFound)
	for selector, want := range map[string]int{"team=shop": 1, "team=other": 0} {
		found, err := w.client.List(t.Context(), release.Query{Namespace: w.key.Namespace, LabelSelector: selector})
		require.NoError(t, err)
		assert.Len(t, found, want, selector)
	}
	statuses, err := w.client.Status(t.Context(), w.key)
	require.NoError(t, err)
	require.Len(t, statuses, 3)
	assert.Equal(t, wait.Ready, statuses[2].State)

	w.must(w.uninstall(install.WithKeepHistory(true)))
	assert.Empty(t, w.configs())
	assert.Equal(t, []release.Status{superseded, superseded, superseded, release.StatusUninstalled}, w.statuses())
	assert.False(t, w.must(w.uninstall(install.WithKeepHistory(true))).Changed)
	assert.Equal(t, "abc", w.must(w.rollback(4)).Release.Annotations["commit"], "an uninstall's revision is what it removed")
	w.must(w.uninstall(install.WithKeepHistory(true)))
	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"a=1", "b=1"}, w.configs())

	assert.True(t, w.must(w.uninstall()).Changed)
	assert.Nil(t, w.get("deploy/web"))
	assert.Empty(t, w.records())
	assert.False(t, w.must(w.uninstall()).Changed)
}

func TestBadInputChangesNothing(t *testing.T) {
	w := begin(t)
	ok := cm("a", "1")
	for want, src := range map[string]manifest.Source{
		"absent":                       manifest.Path(filepath.Join(t.TempDir(), "absent")),
		"is nil":                       nil,
		"unknown kind Gadget":          w.source(ok, "{apiVersion: example.test/v1, kind: Gadget, metadata: {name: g}}"),
		"(use apps/v1)":                w.source(ok, strings.Replace(deployment("web", good), "apps/v1", "apps/v1beta1", 1)),
		"data.key is not base64":       w.source(ok, "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: '!'}}"),
		"cannot read a path":           w.source(annotated(ok, `davit.dev/ignore-fields: "/data/v"`)),
		"metadata cannot be ignored":   w.source(annotated(ok, `davit.dev/ignore-fields: "metadata"`)),
		"defined twice":                w.source(namespace("$NS-x"), meta(namespace("$NS-x"), "namespace: other")),
		"field not declared in schema": w.source(ok, spec(deployment("web", good), "replica: 2")),
		"etcd takes":                   w.source(crd("text: {type: string}"), widget("w", "text: "+strings.Repeat("x", 1600<<10))),
	} {
		err := w.fails(w.install(src))
		assert.ErrorIs(t, err, release.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	for _, name := range []string{"", "Web", "a..b", "a,b=c", strings.Repeat("a", 54)} {
		assert.ErrorIs(t, w.fails(w.named(name).install(w.source(ok))), release.ErrInvalid, name)
	}
	for _, option := range []install.Option{davit.WithTimeout(0), davit.WithAdoption("some"), davit.WithAllowDataLoss(true, "pvc"),
		davit.WithLabels(map[string]string{"a b": "c"}), davit.WithDescription(strings.Repeat("x", 1<<15)), davit.WithValues(manifest.Values{"a": 1})} {
		assert.ErrorIs(t, w.fails(w.install(w.source(ok), option)), release.ErrInvalid)
	}
	assert.Empty(t, w.objectWrites())
	assert.Empty(t, w.records(), "a refused first install leaves no head")

	w.key.Namespace += "-absent"
	assert.ErrorContains(t, w.fails(w.install(w.source(ok))), "does not exist")
}

func TestUnreachableCluster(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	client, err := davit.New(&rest.Config{Host: "https://" + listener.Addr().String()}, davit.WithTimeout(time.Second))
	require.NoError(t, err)
	key := release.Key{Namespace: "a", Name: "b"}
	_, err = install.New(client).Install(t.Context(), key, manifest.YAML([]byte(cm("a", "1"))))
	require.ErrorIs(t, err, kube.ErrUnreachable)
	assert.ErrorContains(t, err, listener.Addr().String())
	_, err = client.History(t.Context(), key)
	assert.ErrorIs(t, err, kube.ErrUnreachable)
}

func TestServerThatIsTooOldIsRefused(t *testing.T) {
	w := begin(t)
	w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && req.URL.Path == "/version" {
			_ = resp.Body.Close()
			resp.Body = io.NopCloser(strings.NewReader(`{"gitVersion": "v1.22.17-eks-a59e1f0"}`))
		}
		return resp, err
	})
	assert.ErrorContains(t, w.fails(w.install(w.source(cm("a", "1")))), "runs Kubernetes v1.22.17-eks-a59e1f0, and davit needs 1.23")
	assert.Empty(t, w.traffic.Writes())
}

func TestCallersOwnClientsStorageAndLogger(t *testing.T) {
	w := begin(t)
	cluster, err := kube.FromClients(kube.Clients{Typed: w.cluster.Typed, Dynamic: w.cluster.Dynamic})
	require.NoError(t, err)
	var log []string
	var events []release.EventType
	w.client, err = davit.NewForCluster(cluster, davit.WithStorage(storage.Memory()), davit.WithConcurrency(1), davit.WithFieldManager("mine"),
		davit.WithLogger(davit.Printf(func(format string, args ...any) { log = append(log, fmt.Sprintf(format, args...)) })),
		davit.WithEvents(func(e release.Event) {
			if e.Type != release.EventProgress {
				events = append(events, e.Type)
			}
		}))
	require.NoError(t, err)

	w.deploy(cm("a", "1"), cm("b", "1"))
	assert.Equal(t, []release.EventType{release.EventPlanned, release.EventObject, release.EventObject, release.EventApplied, release.EventFinished}, events)
	assert.Contains(t, log, w.expand("create ConfigMap/$NS/a operation=upgrade name=$NS/app"))
	assert.Equal(t, "mine", w.get("cm/a").GetManagedFields()[0].Manager)
	assert.Empty(t, w.records())
	assert.False(t, w.deploy(cm("a", "1"), cm("b", "1")).Changed)
	w.must(w.uninstall())
	assert.Empty(t, w.configs())
}

func TestChangingTheFieldManager(t *testing.T) {
	w := begin(t)
	w.deploy(secret("s", "a: one1, b: two2"), secret("same", "a: one1, b: two2"))
	renamed := w.with(davit.WithFieldManager("other"))
	renamed.deploy(secret("s", "a: one1"), secret("same", "a: one1, b: two2"))
	assert.Equal(t, "<nil>", w.field("secret/s", "data.b"))
	renamed.deploy(secret("s", "a: one1"), secret("same", "a: one1"))
	assert.Equal(t, "<nil>", w.field("secret/same", "data.b"))
}

func TestCopyToOtherStorage(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), cm("b", "1"))
	w.deploy(cm("a", "2"))
	moved := w.with(davit.WithStorage(storage.Dir(t.TempDir())))
	for range 2 {
		require.NoError(t, w.client.CopyTo(t.Context(), w.key, moved.client))
	}
	assert.Empty(t, moved.objectWrites())
	assert.Equal(t, w.statuses(), moved.statuses())
	assert.False(t, moved.deploy(cm("a", "2")).Changed)
	moved.must(moved.rollback(1))
	assert.Equal(t, []string{"a=1", "b=1"}, w.configs())
}

// templated is a source that takes values, with a default.
func templated(fallback string) manifest.Source {
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		values := manifest.ResolveValues(manifest.Values{"a": fallback, "b": fallback}, in.Values)
		b, err := manifest.YAML([]byte(cm("c", fmt.Sprint(values["a"], "/", values["b"])))).Render(ctx, manifest.Input{})
		if err == nil {
			b.Values, b.Notes = values, "see "+in.Name
		}
		return b, err
	})
}

func TestValues(t *testing.T) {
	w := begin(t)
	const huge = int64(1)<<62 + 1
	given := manifest.Values{"a": huge}
	assert.Equal(t, "see app", w.must(w.install(templated("old"), davit.WithValues(given))).Notes)

	w.must(w.upgrade(templated("new")))
	assert.Equal(t, []string{fmt.Sprint("c=", huge, "/new")}, w.configs(), "the user's values on the new defaults")
	w.must(w.upgrade(templated("new"), davit.WithValues(manifest.Values{"b": "x"}), upgrade.WithValuesPolicy(upgrade.Reuse)))
	assert.Equal(t, []string{fmt.Sprint("c=", huge, "/x")}, w.configs())
	w.must(w.upgrade(templated("new"), davit.WithValues(manifest.Values{"b": nil})))
	assert.Equal(t, []string{"c=new/<nil>"}, w.configs(), "given values replace the last, and a null removes the default")
	w.must(w.upgrade(templated("new"), davit.WithValues(manifest.Values{})))
	assert.Equal(t, []string{"c=new/new"}, w.configs())

	w.must(w.rollback(1))
	rel, err := w.client.Get(t.Context(), w.key, 0)
	require.NoError(t, err)
	assert.Equal(t, given, rel.Values, "stored as given, and exact")
	w.must(w.upgrade(templated("new"), upgrade.WithValuesPolicy(upgrade.Reset)))
	assert.Equal(t, []string{"c=new/new"}, w.configs())
	w.must(w.rollback(1))
	w.deploy(cm("c", "plain")) // the values are dropped for a source that takes none
}

func TestOwner(t *testing.T) {
	w := begin(t)
	src := w.source(cm("a", "1"))
	w.must(w.install(src, davit.WithOwner("bundle")))
	err := w.fails(w.upgrade(src))
	require.ErrorIs(t, err, release.ErrOwnership)
	assert.ErrorContains(t, err, "bundle")
	require.ErrorIs(t, w.fails(w.uninstall(davit.WithOwner("other"))), release.ErrOwnership)
	w.noDrift()
	assert.Equal(t, "other", w.must(w.upgrade(src, davit.WithOwner("other"), davit.WithOverwriteOwner(true))).Release.Owner)
	w.must(w.uninstall(davit.WithOwner("other"), install.WithKeepObjects(true)))
	assert.Equal(t, []string{"a=1"}, w.configs())
	assert.Empty(t, w.records())
}

func TestTextSurvivesApplyAndStorage(t *testing.T) {
	w := begin(t)
	const odd = "a\u0085b\x7f\u009f\ufeff<&>\u2028\x01🙂"
	w.deploy(fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"v":%s}}`, `"a\u0085b\u007f\u009f\ufeff<&>\u2028\u0001🙂"`))
	assert.Equal(t, odd, w.field("cm/a", "data.v"))
	w.deploy(cm("a", "2"))
	assert.Contains(t, diffOf(w.must(w.rollback(1, davit.WithDiff(true))).Plan), `b\x7F`)
	assert.Equal(t, odd, w.field("cm/a", "data.v"))
}

func TestLargeIntegersSurviveStorageAndRollback(t *testing.T) {
	w := begin(t)
	const large = "9007199254740993" // the first that a float64 cannot hold
	w.deploy(crd(sizeField), widget("w", "size: "+large))
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.must(w.rollback(1))
	assert.Equal(t, large, w.field("widgets.$NS.test/w", "spec.size"))
}
