package stack_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
)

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

func TestCRDThatAChartComesToShareStays(t *testing.T) {
	for _, mode := range []string{"move", "rename"} {
		t.Run(mode, func(t *testing.T) {
			w := begin(t)
			chart := func(text string) stack.Release {
				rel := w.release(text)
				rel.Source = manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
					b, err := w.source(widgetCRD, cm(rel.Name, 1)).Render(ctx, in)
					if err == nil {
						b.Stages[0].Objects[0].Shared = true
					}
					return b, err
				})
				return rel
			}
			w.must(w.apply(of(w.release("giver", widgetCRD, cm("giver", 1)))))
			cr := &unstructured.Unstructured{}
			require.NoError(t, yaml.Unmarshal([]byte(strings.ReplaceAll(widget, "$NS", w.key.Namespace)), cr))
			widgets := w.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: w.key.Namespace + ".test", Version: "v1", Resource: "widgets"}).Namespace(w.key.Namespace)
			_, err := widgets.Create(t.Context(), cr, metav1.CreateOptions{})
			require.NoError(t, err)
			want := of(w.release("giver", cm("giver", 1)), chart("taker giver"))
			if mode == "rename" {
				want = of(chart("taker"))
			}
			res := w.must(w.apply(want, davit.WithAllowDataLoss(true)))
			assert.Equal(t, 1, w.part(res.Plan, "giver").Plan.Count(release.ActionKeep))
			_, err = widgets.Get(t.Context(), "w", metav1.GetOptions{})
			assert.NoError(t, err)
		})
	}
}

func TestRenamedReleaseRunsNoUninstallHook(t *testing.T) {
	w := begin(t)
	hook := `{apiVersion: v1, kind: ConfigMap, metadata: {name: cleanup, annotations: {davit.dev/hook: pre-uninstall}}, data: {x: y1}}`
	pre := `{apiVersion: v1, kind: ConfigMap, metadata: {name: sa, annotations: {davit.dev/hook: "pre-install,pre-uninstall"}}, data: {x: y1}}`
	w.must(w.apply(of(w.release("old", cm("a", 1), hook, pre))))
	want := of(w.release("new", cm("a", 1), hook, pre))
	assert.Empty(t, w.part(w.must(w.apply(want)).Plan, "old").Plan.Hooks)
	_, err := w.cluster.Typed.CoreV1().ConfigMaps(w.key.Namespace).Get(t.Context(), "sa", metav1.GetOptions{})
	assert.NoError(t, err)
	w.rests(want)
}

func TestUndoSparesWhatAnEarlierRunBeganToMove(t *testing.T) {
	w := begin(t)
	w.must(w.apply(of(w.release("giver", cm("giver", 1), cm("moving", 1)), w.release("taker", cm("taker", 1)))))
	g, k := w.release("giver", cm("giver", 2)), w.release("taker", cm("taker", 2), cm("moving", 1))
	w.must(w.apply(of(g, k), stack.WithSelector("name=giver")))
	uid := w.uid("moving")
	_ = w.fails(w.apply(of(g, k, w.release("z taker", failing)), davit.WithAtomic(true)))
	assert.Equal(t, uid, w.uid("moving"))
}
