package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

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

func TestChangedJobs(t *testing.T) {
	w := begin(t)
	w.deploy(job("once", good+":1"))
	res := w.must(w.upgrade(w.source(job("once", held)), davit.WithWait(false)))
	assert.Equal(t, release.ActionRecreate, w.change(res.Plan, "Job/once").Action, "a finished one, unasked")
	require.ErrorIs(t, w.fails(w.upgrade(w.source(job("once", good+":2")))), release.ErrImmutable, "not a running one")
	w.must(w.upgrade(w.source(job("once", good+":2")), davit.WithRecreate(true)))
}

func TestJobRemovedByItsTTL(t *testing.T) {
	w := begin(t)
	once := spec(job("once", good), "ttlSecondsAfterFinished: 0")
	w.deploy(once, cm("a", "1"))
	w.awaitGone("job/once")
	w.noDrift()
	w.traffic.Reset()
	w.deploy(once, cm("a", "2"))
	w.deploy(once, cm("a", "3"))
	assert.Len(t, w.objectWrites(), 2)
	assert.Nil(t, w.get("job/once"))
}

func TestJobThatFailedUnobservedRunsAgain(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.source(cm("a", "1"), job("once", held)), davit.WithWait(false)))
	first := w.uid("job/once")
	w.cluster.Behave(t, w.key.Namespace, "job-name=once", testcluster.ImageFail)
	next := w.source(cm("a", "2"), job("once", held))
	_ = w.fails(w.upgrade(next))
	w.must(w.upgrade(next, davit.WithWait(false)))
	assert.NotEqual(t, first, w.uid("job/once"))
}
