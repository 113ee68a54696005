//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/wait"
)

func TestInstallUpgradeFailAndRollBack(t *testing.T) {
	s := begin(t)
	version := func(container string) manifest.Source {
		return s.source(web(container), workload("Deployment", "worker", podSpec(idle)))
	}
	s.must(s.deploy(version(server("one"))))
	assert.Equal(t, "one", s.says("web"))

	s.traffic.Reset()
	res := s.must(s.deploy(version(server("one")), davit.WithEvents(func(e release.Event) {
		assert.NotEqual(t, wait.Progressing, e.State, "an unchanged upgrade does not wait: %s", e)
	})))
	assert.False(t, res.Changed)
	assert.Empty(t, s.traffic.Writes())

	s.must(s.deploy(version(server("two"))))
	assert.Equal(t, "two", s.says("web"))

	cause := s.failure(s.deploy(version(mistyped(server("three")))))
	assert.Equal(t, "app InvalidImageName", cause.Container+" "+cause.Reason)

	s.must(rollback.New(s.client).Rollback(t.Context(), s.key, rollback.Previous))
	assert.Equal(t, "two", s.says("web"))
	assert.Equal(t, []release.Status{release.StatusSuperseded, release.StatusSuperseded, release.StatusFailed, release.StatusDeployed}, s.history())

	s.must(install.New(s.client).Uninstall(t.Context(), s.key))
	require.NoError(t, wait.New(s.client.Cluster()).Gone(t.Context(), s.allPods()))
}

func TestAtomicUpgradeUndoesAVersionThatDoesNotStayUp(t *testing.T) {
	s := begin(t)
	s.must(s.deploy(s.source(web(server("good")))))
	_, err := s.deploy(s.source(web(container("app", "echo bad; sleep 2"))), davit.WithAtomic(true), patient())
	var undone *release.RollbackError
	require.ErrorAs(t, err, &undone)
	require.ErrorIs(t, undone.Err, wait.ErrFailed)
	require.NoError(t, undone.RollbackErr)
	assert.Equal(t, 1, undone.Revision)
	assert.Equal(t, "good", s.says("web"))
}

func TestAtomicInstallLeavesNothing(t *testing.T) {
	s := begin(t)
	s.failure(s.deploy(s.source(web(mistyped(idle))), davit.WithAtomic(true)))
	_, err := s.client.History(t.Context(), s.key)
	require.ErrorIs(t, err, release.ErrNotFound)
	require.NoError(t, wait.New(s.client.Cluster()).Gone(t.Context(), s.allPods()))
}

func TestUndoGetsAStatefulSetPastItsStuckPod(t *testing.T) {
	s := begin(t)
	s.must(s.deploy(s.source(workload("StatefulSet", "db", podSpec(server("one"))))))
	s.failure(s.deploy(s.source(workload("StatefulSet", "db", podSpec(mistyped(server("two")))))))
	db := kube.Ref{Group: "apps", Kind: "StatefulSet", Namespace: s.key.Namespace, Name: "db"}
	_, err := rollback.New(s.client).Workload(t.Context(), db, rollback.Previous)
	require.NoError(t, err)
	assert.Equal(t, "one", s.says("db"))
}

func TestRestoredReleaseRunsWithItsSecret(t *testing.T) {
	s := begin(t)
	src := s.source("{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {WORD: swordfish}}",
		web(server("$WORD", "envFrom: [{secretRef: {name: login}}]")))
	s.must(s.deploy(src))
	nightly := backup.New(s.client, release.Key{Namespace: s.key.Namespace, Name: "nightly"})
	_, err := nightly.Save(t.Context(), backup.Release(s.key))
	require.NoError(t, err)
	s.must(install.New(s.client).Uninstall(t.Context(), s.key))
	require.NoError(t, wait.New(s.client.Cluster()).Gone(t.Context(), s.allPods()))

	_, err = nightly.Restore(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "swordfish", s.says("web"))
	assert.False(t, s.must(s.deploy(src)).Changed)
}
