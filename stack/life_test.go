package stack_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

func TestWholeLife(t *testing.T) {
	w := begin(t)
	operator := w.release("operator", widgetCRD, `{apiVersion: v1, kind: Namespace, metadata: {name: $NS-app}}`)
	app := w.release("app operator", widget, cm("app", 1))
	app.Namespace = w.key.Namespace + "-app"
	v1 := of(app, w.release("db operator", cm("db", 1)), w.release("cache", cm("cache", 1)), operator)

	planned := w.must(w.apply(v1, davit.WithDryRun(true)))
	assert.Empty(t, w.traffic.Writes())
	assert.Equal(t, "operator", planned.Plan.Releases[0].Name)
	for _, c := range w.part(planned.Plan, "app").Plan.Changes {
		assert.Equal(t, release.ActionCreate, c.Action)
		assert.NotEmpty(t, c.Unverified, c.Ref)
	}
	assert.Empty(t, w.part(planned.Plan, "db").Plan.Changes[0].Unverified)

	res := w.must(w.apply(v1, davit.WithPlanDigest(planned.Plan.Digest), davit.WithDescription("first")))
	assert.True(t, res.Changed)
	assert.Len(t, res.Releases, 4)
	assert.Equal(t, "first", res.Stack.Description)
	w.rests(v1)

	v2 := of(operator, app, w.release("db operator", cm("db", 2)), w.release("queue db", cm("queue", 2)))
	w.must(w.apply(v2))
	assert.Equal(t, []string{"db=2@db", "queue=2@queue"}, w.configs())
	assert.Equal(t, []string{"db deployed", "operator deployed", "queue deployed"}, w.releases())
	w.rests(v2)

	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"cache=1@cache", "db=1@db"}, w.configs())
	assert.False(t, w.must(w.rollback(rollback.Previous)).Changed, "it does not toggle")
	w.rests(v1)
	w.must(w.rollback(2))
	w.rests(v2)
	assert.Equal(t, []string{"apply superseded", "apply superseded", "rollback superseded", "rollback deployed"}, w.history())
	assert.ErrorIs(t, w.fails(w.rollback(9)), release.ErrNotFound)

	status, err := stack.New(w.client).Status(t.Context(), w.key)
	require.NoError(t, err)
	require.Len(t, status.Releases, 4)
	for _, r := range status.Releases {
		assert.Equal(t, "stack/"+w.key.String(), r.Release.Owner)
		assert.Equal(t, wait.Ready, r.Objects[0].State)
	}

	w.order()
	w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	order := w.order()
	assert.Equal(t, "uninstall operator", order[3])
	assert.Less(t, strings.Index(strings.Join(order, ""), "queue"), strings.Index(strings.Join(order, ""), "db"))
	assert.Empty(t, w.configs())
	assert.Empty(t, w.records())
	_, err = w.cluster.Typed.CoreV1().Namespaces().Get(t.Context(), app.Namespace, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "the releases that lived in it were gone by then: %v", err)
	assert.False(t, w.must(w.uninstall()).Changed)
	_, err = stack.New(w.client).Status(t.Context(), w.key)
	assert.ErrorIs(t, err, release.ErrNotFound)
}

func TestRefusalsComeBeforeAnyWrite(t *testing.T) {
	w := begin(t)
	a, elsewhere := w.release("a", cm("a", 1)), w.release("a", cm("x", 1))
	elsewhere.Namespace = "other"
	third := w.release("b a", cm("b", 1))
	third.Namespace = "third"
	for text, want := range map[string]stack.Stack{
		"has no release": {},
		"$NS/a needs $NS/c needs $NS/b needs $NS/a": of(w.release("a c", cm("a", 1)), w.release("b a", cm("b", 1)), w.release("c b", cm("c", 1))),
		"$NS/a needs $NS/a":                         of(w.release("a a", cm("a", 1))),
		`release $NS/b needs "nope"`:                of(a, w.release("b nope", cm("b", 1))),
		"may be $NS/a or other/a":                   of(a, elsewhere, third),
		"$NS/a is in the stack twice":               of(a, a),
		"$NS/a has no source":                       of(stack.Release{Name: "a"}),
		`"A" is not a valid release name`:           of(w.release("A", cm("a", 1))),
		"cluster eu: there is no client":            of(stack.Release{Name: "a", Cluster: "eu", Source: a.Source}),
		"release $NS/b: ConfigMap/$NS/a":            of(a, w.release("b a", cm("a", 2))),
		"release $NS/b: Service/$NS/s":              of(a, w.release("b a", `{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 0}]}}`)),
		"release $NS/b: Widget":                     of(a, w.release("b a", widget)),
		"release $NS/crds brings the kind":          of(w.release("crds", widgetCRD), w.release("b", widget)),
		"spec.colour":                               of(w.release("crds", widgetCRD), w.release("b crds", strings.Replace(widget, "size", "colour", 1))),
		"namespace other does not exist":            of(a, elsewhere),
		"options of the whole stack":                of(stack.Release{Name: "a", Source: a.Source, Options: []upgrade.Option{davit.WithDryRun(true)}}),
	} {
		err := w.refuses(want)
		assert.ErrorIs(t, err, release.ErrInvalid, text)
		assert.ErrorContains(t, err, strings.ReplaceAll(text, "$NS", w.key.Namespace))
	}
	assert.ErrorContains(t, w.refuses(of(a), stack.WithSelector("name=b")), "no release matches")
	assert.ErrorContains(t, w.refuses(of(a), stack.WithSelector("")), "empty")
	_, err := stack.New(nil).Apply(t.Context(), w.key, of(a))
	assert.ErrorIs(t, err, release.ErrInvalid)
}

func TestOneApprovalAndOneDigest(t *testing.T) {
	w := begin(t)
	want := of(w.release("a", cm("a", 1)), w.release("b a", cm("b", 1)))
	no := errors.New("no")
	assert.ErrorIs(t, w.fails(w.apply(want, stack.WithApproval(func(context.Context, *stack.Plan) error { return no }))), no)
	assert.Empty(t, w.records())
	digest := w.must(w.apply(want, davit.WithDryRun(true))).Plan.Digest
	assert.ErrorIs(t, w.fails(w.apply(of(want.Releases[0], w.release("b a", cm("b", 2))), davit.WithPlanDigest(digest))), release.ErrPlanChanged)
	assert.Empty(t, w.configs())

	var shown []*release.Plan
	w.must(w.apply(want, davit.WithPlanDigest(digest), davit.WithApproval(func(_ context.Context, p *release.Plan) error {
		shown = append(shown, p)
		return nil
	})))
	require.Len(t, shown, 1)
	require.Len(t, shown[0].Changes, 2)
	assert.NotEmpty(t, shown[0].Changes[1].Diff)
}

func TestReleasesOutsideTheStack(t *testing.T) {
	w := begin(t)
	alone := func(name string, value int, opts ...upgrade.Option) error {
		_, err := upgrade.New(w.client, upgrade.WithInstall(true)).Upgrade(t.Context(), release.Key{Namespace: w.key.Namespace, Name: name}, w.source(cm(name, value)), opts...)
		return err
	}
	require.NoError(t, alone("old", 1))
	require.NoError(t, alone("stranger", 1))
	want, uid := of(w.release("a", cm("a", 1)), w.release("old a", cm("old", 2))), w.uid("old")
	assert.ErrorIs(t, w.refuses(want), release.ErrOwnership)
	assert.ErrorIs(t, w.refuses(want, davit.WithOverwriteOwner(true)), release.ErrOwnership)
	assert.ErrorIs(t, w.refuses(of(w.release("a", cm("stranger", 1))), davit.WithAdoption(release.AdoptUnowned)), release.ErrOwnership)

	// An adoption counts only once the run has succeeded.
	_ = w.fails(w.apply(of(want.Releases[0], want.Releases[1], w.release("last old", failing)), davit.WithAdoption(release.AdoptUnowned)))
	w.must(w.uninstall())
	assert.Equal(t, []string{"old=1@old", "stranger=1@stranger"}, w.configs())

	w.must(w.apply(want, davit.WithAdoption(release.AdoptUnowned)))
	assert.Equal(t, uid, w.uid("old"))
	w.rests(want)
	assert.ErrorIs(t, alone("a", 5), release.ErrOwnership)

	require.NoError(t, alone("a", 5, davit.WithOverwriteOwner(true)))
	assert.ErrorIs(t, w.refuses(want), release.ErrOwnership)
	assert.Contains(t, w.must(w.uninstall()).Plan.Warnings[0], "/a is not the stack's")
	assert.Equal(t, []string{"a=5@a", "stranger=1@stranger"}, w.configs())
}

func TestSelectionPrunesNothing(t *testing.T) {
	w := begin(t)
	w.must(w.apply(of(w.release("a", cm("a", 1), cm("moving", 1)), w.release("b a", cm("b", 1)), w.release("c", cm("c", 1)))))
	a := w.release("a", cm("a", 2))
	a.Labels = map[string]string{"tier": "base"}
	v2 := of(a, w.release("b a", cm("b", 2), cm("moving", 2)), w.release("d b", cm("d", 2)))
	uid := w.uid("moving")
	w.order()
	res := w.must(w.apply(v2, stack.WithSelector("tier=base", "name=d")))
	assert.Equal(t, []string{"upgrade a", "upgrade d"}, w.order())
	assert.Equal(t, []string{"a=2@a", "b=1@b", "c=1@c", "d=2@d", "moving=1@a"}, w.configs())
	assert.Len(t, res.Stack.Releases, 4)
	w.must(w.apply(v2))
	assert.Equal(t, []string{"a=2@a", "b=2@b", "d=2@d", "moving=2@b"}, w.configs())
	assert.Equal(t, uid, w.uid("moving"))
	w.rests(v2)
}

func TestLeavingReleaseKeepsItsData(t *testing.T) {
	w := begin(t)
	a := w.release("a", cm("a", 1))
	w.must(w.apply(of(a, w.release("db", cm("db", 1), `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
	  spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)), davit.WithWait(false)))
	claims := w.cluster.Typed.CoreV1().PersistentVolumeClaims(w.key.Namespace)
	before, err := claims.Get(t.Context(), "data", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, 1, w.part(w.must(w.apply(of(a))).Plan, "db").Plan.Count(release.ActionKeep))
	w.must(w.rollback(1, davit.WithWait(false)))
	after, err := claims.Get(t.Context(), "data", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, before.UID, after.UID)
	assert.Equal(t, []string{"a=1@a", "db=1@db"}, w.configs())
}

func TestDriftIsMendedWithoutARevision(t *testing.T) {
	w := begin(t)
	want := of(w.release("a", cm("a", 1)), w.release("b a", cm("b", 1)))
	w.must(w.apply(want))
	_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Patch(t.Context(), "b", types.MergePatchType, []byte(`{"data":{"v":"9"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	drift, err := stack.New(w.client).Drift(t.Context(), w.key)
	require.NoError(t, err)
	assert.False(t, drift.Empty())
	assert.True(t, w.part(drift, "a").Plan.Empty())
	assert.True(t, w.must(w.apply(want)).Changed)
	assert.Equal(t, []string{"apply deployed"}, w.history())
	w.rests(want)
}

func TestKeptHistoryComesBack(t *testing.T) {
	w := begin(t)
	want := of(w.release("a", cm("a", 1)), w.release("b a", cm("b", 1)))
	w.must(w.apply(want))
	w.must(w.uninstall(install.WithKeepHistory(true)))
	assert.Empty(t, w.configs())
	assert.False(t, w.must(w.uninstall(install.WithKeepHistory(true))).Changed)
	w.must(w.rollback(rollback.Previous))
	w.rests(want)
	w.must(w.uninstall(install.WithKeepHistory(true)))
	w.must(w.uninstall())
	assert.Empty(t, w.records())
}

func TestStacksOwnNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-new"
	want := of(w.release("a", cm("a", 1)), w.release("b", cm("b", 1)))
	assert.ErrorContains(t, w.refuses(want), "does not exist")
	w.must(w.apply(want, davit.WithCreateNamespace(true)))
	w.rests(want, davit.WithCreateNamespace(true))
	w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	_, err := w.cluster.Typed.CoreV1().Namespaces().Get(t.Context(), w.key.Namespace, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), err)

	// A release that lives elsewhere has the namespace among its objects.
	base := w.release("base", `{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}`)
	base.Namespace = strings.TrimSuffix(w.key.Namespace, "-new")
	want = of(base, w.release("a base", cm("a", 1)))
	w.must(w.apply(want))
	w.rests(want)
}

func TestDamagedRecordIsNoDeadEnd(t *testing.T) {
	w := begin(t)
	want := of(w.release("a", cm("a", 1)))
	w.must(w.apply(want))
	driver := storage.Secrets(w.cluster.Typed)
	entry, err := driver.Get(t.Context(), storage.Key{Namespace: w.key.Namespace, Bucket: "stacks", Name: w.key.Name})
	require.NoError(t, err)
	entry.Data = entry.Data[:len(entry.Data)/2]
	_, err = driver.Put(t.Context(), entry)
	require.NoError(t, err)
	assert.ErrorIs(t, w.refuses(want), release.ErrDamaged)
	assert.ErrorIs(t, w.fails(w.uninstall()), release.ErrDamaged)
	w.must(w.apply(want, stack.WithConfirmTarget(true)))
	w.rests(want)
}

func TestSelectionDoesNotMakeAFailedStackGood(t *testing.T) {
	w := begin(t)
	x := w.release("x", cm("x", 1))
	w.must(w.apply(of(x, w.release("a", cm("a", 1)), w.release("b a", cm("b", 1)))))
	v2 := of(x, w.release("a", cm("a", 2)), w.release("b a", cm("b", 2), failing))
	_ = w.fails(w.apply(v2))
	assert.False(t, w.must(w.apply(v2, stack.WithSelector("name=x"))).Changed)
	v2.Releases[0] = w.release("x", cm("x", 2))
	assert.Equal(t, release.StatusFailed, w.must(w.apply(v2, stack.WithSelector("name=x"))).Stack.Status)
	_ = w.fails(w.apply(v2))
	w.must(w.rollback(0))
	assert.Equal(t, []string{"a=1@a", "b=1@b", "x=1@x"}, w.configs())
}

func TestRollbackRemembersNotToWait(t *testing.T) {
	w := begin(t)
	a := func(v int) stack.Stack {
		r := w.release("a", cm("a", v), failing)
		r.Options = []upgrade.Option{davit.WithWait(false)}
		return of(r, w.release("b a", cm("b", v)))
	}
	w.must(w.apply(a(1)))
	w.must(w.apply(a(2)))
	_, err := w.rollback(0)
	assert.NoError(t, err)
}

func TestReleasesShareANewNamespace(t *testing.T) {
	w := begin(t)
	var want stack.Stack
	for _, n := range []string{"a", "b", "c"} {
		r := w.release(n, cm(n, 1))
		r.Namespace = w.key.Namespace + "-x"
		want.Releases = append(want.Releases, r)
	}
	w.must(w.apply(want, davit.WithCreateNamespace(true)))
	w.rests(want, davit.WithCreateNamespace(true))
	w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	_, err := w.cluster.Typed.CoreV1().Namespaces().Get(t.Context(), w.key.Namespace+"-x", metav1.GetOptions{})
	assert.Error(t, err)
}

func TestRollbackAfterSeveralRemovals(t *testing.T) {
	w := begin(t)
	a, b, c := w.release("a", cm("a", 1)), w.release("b a", cm("b", 1)), w.release("c b", cm("c", 1))
	w.must(w.apply(of(a, b, c)))
	w.must(w.apply(of(a, w.release("b a", cm("b", 2)))))
	w.must(w.apply(of(a)))
	w.must(w.rollback(1))
	w.rests(of(a, b, c))
	w.must(w.rollback(2))
	w.must(w.rollback(3))
	w.must(w.rollback(4))
	w.rests(of(a, b, c))
}
