package stack_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/upgrade"
)

func TestFailureStopsWhatNeedsIt(t *testing.T) {
	w := begin(t)
	w.must(w.apply(of(w.release("old", cm("old", 1)))))
	res, err := w.apply(of(w.release("a", cm("a", 1), failing), w.release("b a", cm("b", 1)), w.release("c b", cm("c", 1)), w.release("free", cm("free", 1))))
	assert.ErrorContains(t, err, "not run: "+w.key.Namespace+"/b, "+w.key.Namespace+"/c")
	assert.Equal(t, release.StatusFailed, res.Stack.Status)
	assert.Equal(t, []string{"a=1@a", "free=1@free", "old=1@old"}, w.configs())
	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"old deployed"}, w.releases())
	assert.Equal(t, []string{"old=1@old"}, w.configs())
}

func TestAtomicGoesBackInReverse(t *testing.T) {
	w := begin(t).with(davit.WithMaxHistory(1))
	v1 := of(w.release("a", cm("a", 1)), w.release("same a", cm("same", 1)), w.release("b same", cm("b", 1)), w.release("z b", cm("z", 1)), w.release("old", cm("old", 1)))
	w.must(w.apply(v1))
	before := w.configs()
	w.order()
	err := w.fails(w.apply(of(w.release("a", cm("a", 2)), v1.Releases[1], w.release("new same", cm("new", 2)), w.release("b new", cm("b", 2)), w.release("z b", cm("z", 2), failing)), davit.WithAtomic(true)))
	var undone *release.RollbackError
	require.ErrorAs(t, err, &undone)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, 1, undone.Revision)
	assert.Equal(t, []string{"rollback b", "uninstall new", "rollback a"}, w.order()[5:])
	assert.Equal(t, before, w.configs())
	assert.NotContains(t, w.releases(), "new deployed")
	w.rests(v1)
}

func TestAtomicFirstRunLeavesWhatWasThere(t *testing.T) {
	w := begin(t)
	_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "found"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	old := release.Key{Namespace: w.key.Namespace, Name: "old"}
	_, err = install.New(w.client).Install(t.Context(), old, w.source(cm("old", 1)))
	require.NoError(t, err)
	_ = w.fails(w.apply(of(w.release("a", cm("a", 2), cm("found", 2)), w.release("old a", cm("old", 2)), w.release("z old", failing)),
		davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned)))
	assert.Equal(t, []string{"found=2@a", "old=1@old"}, w.configs())
	assert.Equal(t, []string{"old deployed"}, w.releases())
	rel, err := w.client.Get(t.Context(), old, 0)
	require.NoError(t, err)
	assert.Empty(t, rel.Owner)
	_, err = stack.New(w.client).History(t.Context(), w.key)
	assert.ErrorIs(t, err, release.ErrNotFound)
}

func TestAtomicKeepsWhatAnEarlierRunBrought(t *testing.T) {
	w := begin(t)
	_ = w.fails(w.apply(of(w.release("db", cm("db", 1)), w.release("app db", failing))))
	_ = w.fails(w.apply(of(w.release("db", cm("db", 2)), w.release("app db", failing)), davit.WithAtomic(true)))
	assert.Equal(t, []string{"db=1@db"}, w.configs())
}

func TestUndoSparesWhatIsAdoptedInATurn(t *testing.T) {
	w := begin(t)
	_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "found"}, Data: map[string]string{"v": "1"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_ = w.fails(w.apply(of(w.release("db", cm("db", 1)), w.late("app", "db", cm("found", 1)), w.release("z app", failing)), davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned)))
	assert.Len(t, w.configs(), 1)
}

func TestUndoBringsLabelsBack(t *testing.T) {
	w := begin(t)
	a := func(v string) stack.Release {
		r := w.release("a", cm("a", 1))
		r.Options = []upgrade.Option{davit.WithLabels(map[string]string{"k": v})}
		return r
	}
	w.must(w.apply(of(a("one"))))
	_ = w.fails(w.apply(of(a("two"), w.release("z a", failing)), davit.WithAtomic(true)))
	rel, err := w.client.Get(t.Context(), release.Key{Namespace: w.key.Namespace, Name: "a"}, 0)
	require.NoError(t, err)
	assert.Equal(t, "one", rel.Labels["k"])
}

func TestSelectionUndoesOnlyItself(t *testing.T) {
	w := begin(t)
	w.must(w.apply(of(w.release("a", cm("a", 1)))))
	v2 := of(w.release("a", cm("a", 1)), w.release("db", cm("db", 1)), w.release("z db", failing))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := stack.New(w.client).Apply(ctx, w.key, v2, davit.WithAtomic(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventFinished && e.Key.Name == "db" {
			cancel()
		}
	}))
	require.ErrorIs(t, err, context.Canceled)
	_ = w.fails(w.apply(v2, davit.WithAtomic(true), stack.WithSelector("name=z")))
	assert.Contains(t, w.configs(), "db=1@db")
}

func TestUndoRemovesWhatHasNeverWorked(t *testing.T) {
	w := begin(t)
	w.must(w.apply(of(w.release("x", cm("x", 1)))))
	_ = w.fails(w.apply(of(w.release("x", cm("x", 1)), w.release("db", cm("db", 1), failing))))
	_ = w.fails(w.apply(of(w.release("x", cm("x", 1)), w.release("db", cm("db", 2)), w.release("app db", strings.Replace(failing, "name: failing", "name: f2", 1))), davit.WithAtomic(true)))
	assert.Equal(t, []string{"x=1@x"}, w.configs())
}

func TestAdoptedReleaseIsGivenUpWithoutItsOldRevision(t *testing.T) {
	w := begin(t).with(davit.WithMaxHistory(2))
	_, err := install.New(w.client).Install(t.Context(), release.Key{Namespace: w.key.Namespace, Name: "old"}, w.source(cm("old", 1)))
	require.NoError(t, err)
	for v := 2; v < 4; v++ {
		_ = w.fails(w.apply(of(w.release("old", cm("old", v)), w.release("z old", failing)), davit.WithAdoption(release.AdoptUnowned)))
	}
	_, err = w.uninstall()
	assert.NoError(t, err)
	assert.Equal(t, []string{"old=3@old"}, w.configs())
}
