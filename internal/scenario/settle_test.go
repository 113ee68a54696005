package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func settling(d time.Duration) davit.Option { return davit.WithWait(true, wait.WithSettle(d)) }

func TestAtomicUpgradeUndoesAVersionThatDoesNotStayUp(t *testing.T) {
	w := begin(t, settling(time.Hour))
	w.deploy(container(deployment("web", good), "readinessProbe: {tcpSocket: {port: 80}}"))
	err := w.fails(w.upgrade(w.source(deployment("web", testcluster.ImageExits)), davit.WithAtomic(true)))
	var undone *release.RollbackError
	require.ErrorAs(t, err, &undone)
	require.NoError(t, undone.RollbackErr)
	assert.ErrorContains(t, err, "exit code 0")
	assert.Contains(t, w.field("deployment/web", "spec.template.spec.containers"), good)
}

func TestUnchangedUpgradeOfWhatHasSettledDoesNotWait(t *testing.T) {
	w := begin(t, settling(2*time.Second))
	docs := []string{deployment("web", good), workload("DaemonSet", "agent", good)}
	w.deploy(docs...)
	w.traffic.Reset()
	var states []wait.State
	w.must(w.upgrade(w.source(docs...), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventProgress {
			states = append(states, e.State)
		}
	})))
	assert.Equal(t, []wait.State{wait.Ready, wait.Ready}, states)
	assert.Empty(t, w.traffic.Writes())
}
