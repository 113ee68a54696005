package scenario

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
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
