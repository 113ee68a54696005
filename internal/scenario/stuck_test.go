package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

func TestRivalsQueue(t *testing.T) {
	w := begin(t)
	const rivals = 6
	revisions := make([]int, rivals)
	together(t, rivals, rivals, func(t *testing.T, i int) {
		res, err := w.with().upgrade(w.source(cm("common", fmt.Sprint(i)), cm(fmt.Sprint("only", i), "x")), upgrade.WithInstall(true))
		require.NoError(t, err)
		revisions[i] = res.Release.Revision
	})
	assert.ElementsMatch(t, []int{1, 2, 3, 4, 5, 6}, revisions)
	for i, revision := range revisions {
		if revision == rivals {
			assert.Equal(t, []string{fmt.Sprint("common=", i), fmt.Sprint("only", i, "=x")}, w.configs())
		}
	}
	w.tidy()
}

// It is not parallel, so that every goroutine that appears is its own.
func TestManyReleasesThroughOneClient(t *testing.T) {
	var events int // unguarded, since callbacks never overlap
	w := beginOn(t, env.Get(t), davit.WithEvents(func(release.Event) { events++ }))
	w.named("warm").deploy(cm("warm", "1"))
	before := goleak.IgnoreCurrent()
	const releases = 50
	for _, v := range []string{"1", "2"} {
		together(t, releases, releases, func(t *testing.T, i int) {
			name := fmt.Sprint("r", i)
			_, err := w.named(name).upgrade(w.source(cm(name, v), spec(deployment(name, good+":"+v), "replicas: 0")), upgrade.WithInstall(true))
			require.NoError(t, err)
		})
	}
	assert.Equal(t, releases, strings.Count(strings.Join(w.configs(), " "), "=2"))
	assert.Greater(t, events, 2*releases)
	// Idle connections belong to client-go's shared transport.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("golang.org/x/net/http2.(*ClientConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*http2ClientConn).readLoop"))
}

func TestLockOutlastsItsTermWhileRenewed(t *testing.T) {
	w := begin(t, davit.WithLockTTL(4*time.Second))
	w.must(w.install(w.source(cm("a", "1")), davit.WithApproval(func(context.Context, *release.Plan) error {
		var locked *release.LockedError
		assert.ErrorAs(t, w.fails(w.with().install(w.source(cm("a", "2")), davit.WithLockTimeout(5*time.Second))), &locked)
		return nil
	})))
}

func TestPausedHolderCommitsNothing(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.edition(1)))
	paused := w.with(davit.WithLockTTL(4 * time.Second))
	err := w.fails(paused.upgrade(w.edition(2), davit.WithAtomic(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventHookFinished {
			resume := paused.traffic.Pause()
			w.must(w.upgrade(w.edition(3)))
			paused.traffic.Reset()
			resume()
		}
	})))
	require.ErrorIs(t, err, release.ErrLockLost)
	assert.Empty(t, paused.objectWrites())
	w.holds(3)
	assert.Equal(t, []release.Status{superseded, interrupted, deployed}, w.statuses())
}

func TestHolderThatWasTakenOverCannotCommit(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.edition(1)))
	// By its own clock this holder is well within its term.
	err := w.fails(w.with(davit.WithLockTTL(time.Hour)).upgrade(w.edition(2), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventApplied {
			w.hasten()
			w.must(w.upgrade(w.edition(3)))
		}
	})))
	require.ErrorIs(t, err, release.ErrLockLost)
	assert.Equal(t, []release.Status{superseded, interrupted, deployed}, w.statuses())
	w.noDrift()
}

func TestCancelMidApply(t *testing.T) {
	w := begin(t, davit.WithConcurrency(2))
	w.deploy(cm("a", "1"))
	var docs []string
	for i := range 40 {
		docs = append(docs, cm(fmt.Sprint("c", i), "x"))
	}
	ctx, cancel := context.WithCancel(t.Context())
	var writes atomic.Int32
	w.onRequest(func(r faults.Request) bool { return r.Write && !r.Record() }, func() {
		if writes.Add(1) == 5 {
			cancel()
		}
	})
	res, err := upgrade.New(w.client).Upgrade(ctx, w.key, w.source(docs...), davit.WithAtomic(true))
	require.ErrorIs(t, err, context.Canceled)
	assert.LessOrEqual(t, writes.Load(), int32(6))
	assert.Equal(t, interrupted, res.Release.Status)
	assert.Equal(t, []release.Status{deployed, interrupted}, w.statuses())
	w.must(w.upgrade(w.source(cm("a", "1")), davit.WithLockTimeout(0)))
	assert.Equal(t, []string{"a=1"}, w.configs())
}

func TestAfterAFailedFirstInstall(t *testing.T) {
	w := begin(t)
	for name, again := range map[string]func(*world, manifest.Source) (*release.Result, error){
		"install": func(w *world, src manifest.Source) (*release.Result, error) { return w.install(src) },
		"upgrade": func(w *world, src manifest.Source) (*release.Result, error) {
			return w.upgrade(src, upgrade.WithInstall(true))
		},
	} {
		w := w.named(name)
		require.ErrorIs(t, w.fails(w.install(w.source(cm(name, "stray"), deployment(name, bad)))), wait.ErrFailed)
		w.must(again(w, w.source(deployment(name, good))))
		assert.Equal(t, []release.Status{failed, deployed}, w.statuses())
	}
	assert.Empty(t, w.configs())
}

func TestFailedJobRunsAgain(t *testing.T) {
	w := begin(t)
	src := w.source(job("flaky", held))
	behave := func(image string) davit.Option {
		return davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventApplied {
				w.cluster.Behave(t, w.key.Namespace, "controller-uid="+string(w.uid("job/flaky")), image)
			}
		})
	}
	require.ErrorIs(t, w.fails(w.install(src, behave(testcluster.ImageFail))), wait.ErrFailed)
	w.must(w.install(src, behave(good)))
}

func TestFailuresThenRollback(t *testing.T) {
	w := begin(t, davit.WithMaxHistory(2))
	w.deploy(cm("a", "0"), deployment("web", good))
	w.deploy(cm("a", "good"), deployment("web", good))
	for i := range 3 {
		_ = w.fails(w.upgrade(w.source(cm("a", fmt.Sprint("bad", i)), cm(fmt.Sprint("added", i), "x"), deployment("web", bad))))
	}
	assert.Equal(t, []release.Status{deployed, failed, failed}, w.statuses(), "the last good revision outlives the limit")

	assert.Equal(t, 2, w.must(w.rollback(rollback.Previous)).Release.RolledBackTo)
	assert.Equal(t, []string{"a=good"}, w.configs(), "also what a revision that was trimmed had added")
	assert.False(t, w.must(w.rollback(rollback.Previous)).Changed, "no toggling")
	w.tidy()
}

func TestFailureWithinTheSameSecond(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "old"))
	before, err := json.Marshal(w.get("cm/a").GetManagedFields())
	require.NoError(t, err)
	_ = w.fails(w.upgrade(w.source(cm("a", "new"), deployment("web", bad))))
	// Only the entry's time tells the two writes apart. The server ignores a change of nothing but that.
	w.edit("other", "cm/a", fmt.Sprintf(`{"metadata":{"managedFields":%s,"annotations":{"other":"x"}}}`, before))
	after, err := json.Marshal(w.get("cm/a").GetManagedFields()[:1])
	require.NoError(t, err)
	require.JSONEq(t, string(before), string(after))
	require.Equal(t, []string{"a=new"}, w.configs())

	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"a=old"}, w.configs())
}

func TestCleanupOnFailure(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	res, err := w.upgrade(w.source(cm("a", "2"), cm("b", "2"), claim("data"), deployment("web", bad)), davit.WithCleanupOnFailure(true))
	require.ErrorIs(t, err, wait.ErrFailed)
	assert.Equal(t, []string{"a=2"}, w.configs())
	assert.Nil(t, w.get("deploy/web"))
	assert.True(t, w.exists("pvc/data"))
	assert.Contains(t, strings.Join(res.Plan.Warnings, "\n"), "/data was created by the failed run, and is kept")
}

func TestAtomicTimeout(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), deployment("web", good))
	next := w.source(cm("a", "2"), cm("b", "2"), annotated(reselected(deployment("web", held)), "davit.dev/recreate: if-immutable"))
	options := []upgrade.Option{davit.WithAtomic(true), davit.WithWait(false), davit.WithTimeout(8 * time.Second)}

	var undone *release.RollbackError
	require.ErrorAs(t, w.fails(w.upgrade(next, options...)), &undone)
	require.ErrorIs(t, undone.Err, context.DeadlineExceeded)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, 1, undone.Revision)
	assert.Equal(t, []string{"a=1"}, w.configs())
	assert.Equal(t, "1", w.field("deploy/web", "status.availableReplicas"), "the rollback waited")
	assert.Equal(t, []release.Status{superseded, failed, deployed}, w.statuses())

	err := w.fails(w.upgrade(w.source(cm("a", "2"), deployment("web", bad)), davit.WithAtomic(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventRollingBack {
			w.forbid("UPDATE", "a")
		}
	})))
	require.ErrorAs(t, err, &undone)
	assert.ErrorContains(t, err, "InvalidImageName")
	assert.ErrorContains(t, undone.RollbackErr, "denied request")
	assert.ErrorContains(t, err, "failed too")
}

func TestAtomicRollbackOfAStuckStatefulSet(t *testing.T) {
	w := begin(t)
	db := func(image string) string { return spec(workload("StatefulSet", "db", image), "replicas: 2") }
	w.deploy(db(good))
	healthy := w.uid("pod/db-0")
	var undone *release.RollbackError
	require.ErrorAs(t, w.fails(w.upgrade(w.source(db(bad)), davit.WithAtomic(true))), &undone)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, "2", w.field("sts/db", "status.readyReplicas"))
	assert.Equal(t, healthy, w.uid("pod/db-0"))

	_ = w.fails(w.upgrade(w.source(db(bad))))
	w.deploy(db(good + ":mended")) // going forward gets past it too
}

func TestFiftyMegabytesOfSecrets(t *testing.T) {
	w := beginOn(t, env.Get(t), davit.WithMaxHistory(2), davit.WithTimeout(5*time.Minute), davit.WithLockTTL(time.Minute), davit.WithConcurrency(4))
	megabytes := 50
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		megabytes = 10 // the race detector takes minutes over fifty, and ten are enough chunks to be in flight together
	}
	secrets := func(seed byte) (manifest.Source, []byte) {
		var objects []runtime.Object
		var data []byte
		for i := range megabytes {
			data = make([]byte, 1_000_000)
			// Only the last fifth differ between versions, which spares the server and changes nothing for the records.
			_, _ = rand.NewChaCha8([32]byte{byte(i), seed * byte(i*5/(4*megabytes))}).Read(data)
			objects = append(objects, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i)}, Data: map[string][]byte{"blob": data}})
		}
		return manifest.Objects(objects...), data
	}
	last := func() []byte {
		s, err := w.cluster.Typed.CoreV1().Secrets(w.key.Namespace).Get(t.Context(), fmt.Sprint("s", megabytes-1), metav1.GetOptions{})
		require.NoError(t, err)
		return s.Data["blob"]
	}
	first, firstData := secrets(1)
	second, secondData := secrets(2)
	w.must(w.install(first))
	w.crash(6, func(w *world) (*release.Result, error) { return w.upgrade(second) }) // amid its chunks
	abandoned := len(w.records())
	w.must(w.install(first))
	assert.Less(t, len(w.records()), abandoned)
	w.must(w.upgrade(second))
	assert.True(t, string(secondData) == string(last()))
	w.must(w.rollback(rollback.Previous))
	assert.True(t, string(firstData) == string(last()))
	w.tidy()
	w.must(w.uninstall())
	assert.Empty(t, w.records())
}

func TestDamagedChunks(t *testing.T) {
	w := begin(t)
	for v := 1; v <= 3; v++ {
		w.must(w.upgrade(w.edition(v), upgrade.WithInstall(true)))
	}
	h, _, err := w.head()
	require.NoError(t, err)
	w.remove("secret/" + w.chunkSecret(h.State.Revisions[0].Contents, 0))
	w.corrupt(h.State.Revisions[2].Contents)

	for _, revision := range []int{1, 3} {
		_, err := w.client.Get(t.Context(), w.key, revision)
		require.ErrorIs(t, err, release.ErrDamaged)
		assert.ErrorContains(t, err, fmt.Sprint("revision ", revision))
	}
	assert.ErrorContains(t, w.fails(w.rollback(1)), "revision 1")
	w.must(w.rollback(2))
	assert.Equal(t, []string{"common=2", "frozen=2", "only2=x"}, w.configs())

	h, _, err = w.head()
	require.NoError(t, err)
	w.corrupt(h.State.Inventory)
	res := w.must(w.upgrade(w.edition(3)))
	assert.Contains(t, res.Plan.Warnings[0], "rebuilt")
	assert.Equal(t, []string{"common=3", "frozen=3", "only3=x"}, w.configs())

	h, _, err = w.head()
	require.NoError(t, err)
	w.corrupt(h.State.Revisions[len(h.State.Revisions)-1].Contents)
	w.must(w.uninstall())
	w.holds(0)
}

func (w *world) corrupt(b blob) {
	driver := storage.Secrets(w.cluster.Typed)
	entry, err := driver.Get(w.Context(), storage.Key{Namespace: w.key.Namespace, Bucket: "release." + w.key.Name, Name: b.Chunks[0].Name})
	require.NoError(w, err)
	entry.Data[len(entry.Data)/2]++
	_, err = driver.Put(w.Context(), entry)
	require.NoError(w, err)
}

func TestVersionsAndKindsThatAreNoLongerServed(t *testing.T) {
	w := begin(t)
	w.create("admin", crdOf(version("v1", false, sizeField), version("v2", true, sizeField)))
	w.object("widgets.$NS.test/")
	w.deploy(cm("a", "1"), widget("old", "size: 1"), widget("both", "size: 1"))
	before := w.uid("widgets.v2.$NS.test/both")
	w.edit("admin", widgets, "spec: {versions: ["+strings.Replace(version("v1", false, sizeField), "served: true", "served: false", 1)+", "+version("v2", true, sizeField)+"]}")
	served := func(v string) func() bool {
		return func() bool {
			apis, err := w.kinds.Discover(t.Context())
			require.NoError(t, err)
			return !strings.Contains(fmt.Sprint(apis.Resources), w.expand("$NS.test/"+v))
		}
	}
	testcluster.Eventually(t, "v1 to go", served("v1"))

	w.deploy(cm("a", "2"), strings.Replace(widget("both", "size: 2"), "test/v1", "test/v2", 1))
	assert.Nil(t, w.get("widgets.$NS.test/old"))
	w.must(w.rollback(1))
	assert.Equal(t, before, w.uid("widgets.$NS.test/both"))
	assert.Equal(t, "1", w.field("widgets.$NS.test/old", "spec.size"))

	w.remove(widgets)
	testcluster.Eventually(t, "the kind to go", served(""))
	assert.Contains(t, w.must(w.rollback(2)).Plan.Warnings[0], "no longer serves its kind")
	w.deploy(cm("a", "3"))
	w.must(w.rollback(1))
	w.must(w.uninstall())
	w.holds(0)
}

func TestMendingTheReleasesOwnWebhook(t *testing.T) {
	w := begin(t)
	broken := webhook("", "configmaps", "CREATE, UPDATE, DELETE")
	breakIt := func(v string) {
		w.deploy(cm("a", v), broken)
		testcluster.Eventually(t, "the webhook to block", func() bool {
			_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Create(t.Context(),
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err != nil
		})
	}
	breakIt("1")
	assert.ErrorContains(t, w.fails(w.named("other").install(w.source(cm("b", "1")))), "failed calling webhook", "another release's is no excuse")
	res := w.deploy(cm("a", "2"), strings.Replace(broken, "failurePolicy: Fail", "failurePolicy: Ignore", 1))
	assert.Contains(t, w.change(res.Plan, "ConfigMap/a").Unverified, "own webhook")
	breakIt("2")
	w.deploy(cm("a", "3"))
	assert.Equal(t, []string{"a=3"}, w.configs())
	breakIt("3")
	w.must(w.uninstall())
	assert.Empty(t, w.configs())
}

func TestResourceWaitsForItsWebhooksWorkload(t *testing.T) {
	var steps []string
	w := begin(t, trace(&steps))
	w.deploy(crd(sizeField), widget("w", "size: 1"), service("hook"), deployment("hook", testcluster.ImageSlow), webhook("$NS.test", "widgets", "CREATE, DELETE"))
	assert.Equal(t, []string{"ready hook", "create w"}, steps[3:5])
	w.must(w.uninstall())
}

func TestRefusedPruneIsFinishedLater(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), cm("old", "1"))
	lift := w.forbid("DELETE", "old")
	res, err := w.upgrade(w.source(cm("a", "2")), davit.WithAtomic(true))
	assert.ErrorContains(t, err, "/old: ")
	assert.Equal(t, deployed, res.Release.Status)
	assert.Equal(t, []string{"a=2", "old=1"}, w.configs())
	lift()
	w.deploy(cm("a", "2"))
	assert.Equal(t, []string{"a=2"}, w.configs())
	assert.Equal(t, []release.Status{superseded, deployed}, w.statuses())
}

// It is not parallel: while the APIService is down, no namespace finishes deleting.
func TestUnrelatedAPIServiceIsDown(t *testing.T) {
	w := beginOn(t, env.Get(t))
	w.create("admin", `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.down.test},
  spec: {group: down.test, version: v1, groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true, service: {namespace: $NS, name: absent}}}`)
	defer w.remove("apiservice/v1.down.test")
	testcluster.Eventually(t, "the API to be down", func() bool {
		apis, err := w.kinds.Discover(t.Context())
		return err == nil && len(apis.Unavailable) > 0
	})
	for _, v := range verbs() {
		w.must(v.call(w))
		w.holds(v.after)
	}
	for _, r := range w.traffic.Requests() {
		assert.NotContains(t, r.Path, "down.test")
	}
	err := w.fails(w.install(w.source("{apiVersion: down.test/v1, kind: Thing, metadata: {name: t}}")))
	assert.ErrorContains(t, err, "does not answer")
}

func TestNarrowRights(t *testing.T) {
	t.Parallel()
	// The first is the least Role of docs/permissions.md.
	for name, rights := range map[string]string{"least": "get, patch, create, delete", "no watch": "get, list, patch, create, delete", "all": "'*'"} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			w.create("admin", fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: deployer}, rules: [
  {apiGroups: [""], resources: [secrets], verbs: [get, create, update, delete]},
  {apiGroups: ["", apps, rbac.authorization.k8s.io], resources: [configmaps, deployments, roles, rolebindings], verbs: [%s]}]}`, rights))
			binding := `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}, subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %s}]}`
			w.create("admin", fmt.Sprintf(binding, "deployer", "$NS"))
			narrow := w.as(w.cluster.User(t, w.key.Namespace))
			testcluster.Eventually(t, "the rights", func() bool { _, err := narrow.uninstall(); return err == nil })

			docs := func(v string) []string {
				all := []string{spec(deployment("web", "sim.test/slow:"+v), "replicas: 1"), cm("only"+v, "x"), fmt.Sprintf(binding, "reader", "other"),
					`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]}`}
				for i := range 12 {
					all = append(all, cm(fmt.Sprint("c", i), v))
				}
				return all
			}
			narrow.deploy(docs("1")...)
			narrow.deploy(docs("2")...)
			narrow.must(narrow.rollback(rollback.Previous))
			narrow.noDrift()
			assert.Len(t, w.configs(), 13)
			w.tidy()
			assert.ErrorContains(t, w.fails(narrow.upgrade(w.source(service("web")))), "forbidden", "forbidden is not absent")
			narrow.must(narrow.uninstall())
			w.holds(0)
		})
	}
}

func TestCallbackThatPanicsFreesTheLock(t *testing.T) {
	w := begin(t)
	assert.Panics(t, func() {
		_, _ = w.install(w.edition(1), davit.WithApproval(func(context.Context, *release.Plan) error { panic("the caller's") }))
	})
	w.must(w.install(w.edition(1), davit.WithLockTimeout(0)))
}

func TestReadersNeverSeeDamageBesideAWriter(t *testing.T) {
	w := begin(t, davit.WithMaxHistory(1))
	w.deploy(cm("a", "0"))
	var writer sync.WaitGroup
	var done atomic.Bool
	writer.Go(func() {
		defer done.Store(true)
		for i := range 10 {
			_, err := w.upgrade(w.source(cm("a", fmt.Sprint(i+1))))
			assert.NoError(t, err)
		}
	})
	defer writer.Wait()
	slow := w.with()
	slow.traffic.Intercept(faults.Latency(30 * time.Millisecond))
	for !done.Load() {
		_, err := slow.client.Get(t.Context(), w.key, 0)
		require.NoError(t, err)
		plan, err := slow.client.Drift(t.Context(), w.key)
		require.NoError(t, err)
		assert.Empty(t, plan.Warnings)
	}
}
