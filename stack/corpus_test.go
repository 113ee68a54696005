package stack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/upgrade"
)

func TestCorpusAsOneStack(t *testing.T) {
	t.Parallel()
	apps := corpus.Apps(t)
	// A cluster of its own, since these applications bring webhooks and API services that nothing answers.
	w := beginOn(t, testcluster.New(t)).with(davit.WithWait(false))
	version := func(newer bool) (want stack.Stack) {
		for _, app := range apps {
			rel := stack.Release{Name: app.Name, Namespace: app.Namespace, Source: manifest.Path(app.Older), Options: []upgrade.Option{davit.WithCreateNamespace(true)}}
			if newer {
				rel.Source = manifest.Path(app.Newer)
			}
			if app.Name != "kube-prometheus" {
				rel.Needs = []string{"kube-prometheus"}
			}
			want.Releases = append(want.Releases, rel)
		}
		return want
	}
	var checkers []*corpus.Checker
	for _, app := range apps[:len(apps)-1] { // the last is the adapter, which is checked by its drift
		checkers = append(checkers, corpus.NewChecker(t, w.cluster, app))
	}
	check := func(stage corpus.Stage) {
		for _, c := range checkers {
			c.Check(t, stage)
		}
	}
	w.must(w.apply(version(false)))
	check(corpus.Installed)
	// The newer adapter has objects that kube-prometheus has too, so it leaves the stack, and the rollback brings it back.
	assert.ErrorContains(t, w.refuses(version(true), davit.WithRecreate(true)), "release monitoring/kube-prometheus has it too")
	newer := of(version(true).Releases[:len(apps)-1]...)
	w.must(w.apply(newer, davit.WithRecreate(true)))
	check(corpus.Upgraded)
	w.rests(newer)
	w.must(w.rollback(rollback.Previous, davit.WithRecreate(true)))
	check(corpus.RolledBack)
	drift, err := stack.New(w.client).Drift(t.Context(), w.key)
	require.NoError(t, err)
	assert.True(t, drift.Empty())
	assert.Len(t, drift.Releases, len(apps))
	w.must(w.uninstall())
	check(corpus.Uninstalled)
	assert.Empty(t, w.records())
}
