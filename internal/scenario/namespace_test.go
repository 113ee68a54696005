package scenario

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit"
	"github.com/davit/davit/release"
)

func TestOwnNamespaceGoesLastAndOnlyIfEmpty(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-home"
	w.must(w.install(w.source(cm("a", "1")), davit.WithCreateNamespace(true)))
	w.deploy(cm("a", "2"))
	other := w.named("other")
	other.deploy(cm("b", "1"))

	res := w.must(w.uninstall(davit.WithAllowDataLoss(true)))
	assert.Contains(t, w.change(res.Plan, "Namespace/$NS").Reason, "holds release other")
	other.must(other.uninstall(davit.WithAllowDataLoss(true)))
	assert.True(t, w.exists("ns/$NS"), "it is not the other release's")

	w.deploy(cm("a", "3"))
	w.must(w.uninstall(davit.WithAllowDataLoss(true), davit.WithWait(false)))
	assert.False(t, w.exists("ns/$NS"))
	w.must(w.install(w.source(cm("a", "4")), davit.WithCreateNamespace(true)))
	assert.Equal(t, []string{"a=4"}, w.configs(), "an install waits for the old namespace to go")
}

func TestPlanIntoANewNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-new"
	src := w.source(cm("a", "1"), crd(sizeField), widget("w", "size: 1"))
	res := w.must(w.install(src, davit.WithCreateNamespace(true), davit.WithDryRun(true)))
	assert.Contains(t, w.change(res.Plan, "ConfigMap/a").Unverified, "namespace")
	assert.Contains(t, w.change(res.Plan, "Widget/w").Unverified, "CRD")
	assert.Empty(t, w.change(res.Plan, widgets).Unverified)
	assert.Contains(t, diffOf(res.Plan), "+       size: 1")

	err := w.fails(w.install(w.source(crd(sizeField), widget("w", "size: big, colour: red")), davit.WithCreateNamespace(true)))
	assert.ErrorContains(t, err, ".spec.colour is not a known field; .spec.size must be of type integer")
	assert.Empty(t, w.traffic.Writes())

	w.must(w.install(src, davit.WithCreateNamespace(true), davit.WithPlanDigest(res.Plan.Digest)))
	assert.Equal(t, "1", w.field("widgets.$NS.test/w", "spec.size"))
}

func TestSourceHoldsItsOwnNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-own"
	w.must(w.install(w.source(namespace("$NS"), cm("a", "1"), "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}",
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: main, image: x}]}}")))
	assert.Equal(t, "false", w.field("sa/default", "automountServiceAccountToken"))
	w.must(w.upgrade(w.source(cm("a", "2")), davit.WithAllowDataLoss(true)))
	assert.True(t, w.exists("ns/$NS"), "it holds the records")
}

func TestNamespaceThatSomeoneElseCreatesMeanwhile(t *testing.T) {
	w := begin(t, davit.WithLogger((*slog.Logger)(nil)))
	w.key.Namespace += "-raced"
	w.must(w.install(w.source(cm("a", "1")), davit.WithCreateNamespace(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventPlanned {
			w.must(w.named("other").install(w.source(cm("b", "1")), davit.WithCreateNamespace(true)))
		}
	})))
	assert.Equal(t, []string{"a=1", "b=1"}, w.configs())
}
