package stack_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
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

func TestObjectThatMovesIsHandedOver(t *testing.T) {
	// Each has the releases after the move. Before it, giver holds the object.
	for name, after := range map[string][]string{
		"to an earlier release":     {"taker", "giver taker"},
		"to a later release":        {"giver", "taker giver"},
		"to one that runs with it":  {"giver", "taker"},
		"from one that leaves":      {"taker"},
		"to one that is new, later": {"giver", "new giver"},
		"to one that is new, first": {"new", "giver new"},
	} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			v1 := of(w.release("giver", cm("giver", 1), cm("moving", 1)), w.release("taker", cm("taker", 1)))
			w.must(w.apply(v1))
			uid, before, heir := w.uid("moving"), w.configs(), ""
			var v2 stack.Stack
			var all string
			for _, text := range after {
				rel := w.release(text, cm("giver", 2))
				if rel.Name != "giver" {
					rel, heir = w.release(text, cm(rel.Name, 2), cm("moving", 2)), rel.Name
				}
				v2.Releases, all = append(v2.Releases, rel), all+" "+rel.Name
			}
			for _, c := range w.part(w.must(w.apply(v2, davit.WithDryRun(true))).Plan, "giver").Plan.Changes {
				assert.True(t, c.Ref.Name != "moving" || c.Action == release.ActionKeep, c)
			}

			// It comes back whether the run fails at its end, or in the release that takes the object.
			broken := stack.Stack{Releases: append([]stack.Release{w.release("last"+all, failing)}, v2.Releases...)}
			failingHeir := stack.Stack{Releases: append([]stack.Release{}, v2.Releases...)}
			for i, rel := range failingHeir.Releases {
				if rel.Name == heir {
					failingHeir.Releases[i].Source = w.source(cm("moving", 2), failing)
				}
			}
			for _, want := range []stack.Stack{broken, failingHeir} {
				var undone *release.RollbackError
				require.ErrorAs(t, w.fails(w.apply(want, davit.WithAtomic(true))), &undone)
				require.NoError(t, undone.RollbackErr)
				assert.Equal(t, before, w.configs())
				w.rests(v1)
			}

			w.must(w.apply(v2))
			assert.Contains(t, w.configs(), "moving=2@"+heir)
			w.rests(v2)
			w.must(w.rollback(rollback.Previous))
			assert.Equal(t, before, w.configs())
			w.rests(v1)
			assert.Equal(t, uid, w.uid("moving"))
		})
	}
}

func TestCRDOfAChartMayBeInTwoReleases(t *testing.T) {
	w := begin(t)
	chart := func(name string) stack.Release {
		return stack.Release{Name: name, Source: manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
			b, err := w.source(widgetCRD, cm(name, 1)).Render(ctx, in)
			if err == nil {
				b.Stages[0].Objects[0].Shared = true
			}
			return b, err
		})}
	}
	want := of(chart("a"), chart("b"))
	w.must(w.apply(want))
	w.rests(want, davit.WithAdoption(release.AdoptAll))
}
