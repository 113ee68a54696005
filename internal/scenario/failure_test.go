package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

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

func (w *world) rolledBack(_ *release.Result, err error) {
	w.Helper()
	var undone *release.RollbackError
	require.ErrorAs(w, err, &undone)
	require.NoError(w, undone.RollbackErr)
}

func TestFailedRollbackKeepsItsTarget(t *testing.T) {
	w := begin(t, davit.WithMaxHistory(2))
	w.deploy(cm("a", "1"))
	w.deploy(cm("a", "2"))
	lift := w.forbid("UPDATE", "a")
	for range 2 {
		_ = w.fails(w.rollback(rollback.Previous, davit.WithPreflight(false)))
	}
	lift()
	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"a=1"}, w.configs())
}
