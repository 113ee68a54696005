package scenario

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// chart renders the documents as a chart does that has the first in its crds/.
func (w *world) chart(docs ...string) manifest.Source {
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		if len(docs) == 0 {
			return &manifest.Bundle{Values: manifest.Values{}}, nil
		}
		b, err := w.source(docs...).Render(ctx, in)
		if err == nil {
			b.Stages[0].Objects[0].Shared = true
		}
		return b, err
	})
}

func TestChartUsesACRDThatIsThereAlready(t *testing.T) {
	w := begin(t)
	w.create("kubectl-create", crd(sizeField))
	w.object("widgets.$NS.test/")
	assert.ErrorContains(t, w.fails(w.install(w.source(crd(sizeField)))), "is managed by kubectl-create", "a plain manifest's is not shared")
	assert.Empty(t, w.must(w.install(w.chart(crd(sizeField), widget("w", "size: 1")))).Plan.Warnings)
	newer := w.chart(crd(sizeField+", colour: {type: string}"), widget("w", "size: 2"))
	assert.Contains(t, strings.Join(w.must(w.upgrade(newer)).Plan.Warnings, ""), "differs from the chart's")
	assert.False(t, w.must(w.upgrade(newer)).Changed)
	w.noDrift()
	assert.ErrorContains(t, w.fails(w.upgrade(w.chart(crdOf(version("v2", true, sizeField)), inV2(widget("w", "size: 2"))))), "does not serve v2")
	w.must(w.rollback(1))
	w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	assert.Equal(t, int64(1), w.get(widgets).GetGeneration())
	assert.Empty(t, w.get(widgets).GetLabels())
}

func TestReleasesShareTheirChartsCRD(t *testing.T) {
	w := begin(t, davit.WithStorage(storage.Memory()))
	second, loss := w.named("second"), davit.WithAllowDataLoss(true)
	w.must(w.install(w.chart(crd(sizeField+", colour: {type: string}"), cm("a", "1"))))
	w.must(second.install(w.chart(crd(sizeField), cm("b", "1"))))
	assert.Contains(t, w.field(widgets, "spec.versions"), "colour")
	assert.Contains(t, w.change(w.must(w.uninstall(loss, davit.WithDryRun(true))).Plan, widgets).Reason, "/second needs it")
	w.must(second.uninstall(loss))
	assert.True(t, w.exists(widgets))
	w.must(w.uninstall(loss))
	assert.Nil(t, w.get(widgets))
}

func TestChartThatRendersNothing(t *testing.T) {
	w := begin(t)
	assert.ErrorIs(t, w.fails(w.install(w.source("# a plain source"))), release.ErrInvalid)
	w.must(w.install(w.chart()))
	assert.False(t, w.must(w.upgrade(w.chart())).Changed)
	w.deploy(cm("a", "1"))
	assert.ErrorIs(t, w.fails(w.upgrade(w.chart())), release.ErrInvalid)
	assert.Equal(t, []string{"a=1"}, w.configs())
}
