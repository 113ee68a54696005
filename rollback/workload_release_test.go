package rollback_test

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

func (s *scene) key() release.Key { return release.Key{Namespace: s.ns, Name: "shop"} }

func (s *scene) upgrade(versions ...string) (result *release.Result) {
	s.t.Helper()
	for _, containers := range versions {
		var err error
		result, err = upgrade.New(s.admin).Upgrade(s.ctx, s.key(), s.source(containers), upgrade.WithInstall(true), davit.WithForceConflicts(false))
		require.NoError(s.t, err)
	}
	return result
}

func (s *scene) drifted() (paths []string) {
	s.t.Helper()
	plan, err := s.admin.Drift(s.ctx, s.key())
	require.NoError(s.t, err)
	for _, change := range plan.Changes {
		for _, d := range change.Diff {
			paths = append(paths, d.Path)
		}
	}
	assert.Equal(s.t, len(paths) == 0, plan.Empty())
	return paths
}

// requireMendedAfter checks that what undo does is drift, and that an upgrade to the same manifest takes all of it back.
func (s *scene) requireMendedAfter(current string, undo func()) {
	s.t.Helper()
	want := s.template("web")
	undo()
	require.NotEqual(s.t, want, s.template("web"))
	require.NotEmpty(s.t, s.drifted())
	result := s.upgrade(current)
	assert.True(s.t, result.Changed)
	assert.Equal(s.t, 2, result.Release.Revision)
	require.Equal(s.t, want, s.template("web"))
	assert.Empty(s.t, s.drifted())
	assert.False(s.t, s.upgrade(current).Changed)
}

func TestNextUpgradeEndsAtItsManifest(t *testing.T) {
	eachKind(t, func(t *testing.T, s *scene) {
		s.admin = s.newClient(s.Config(), davit.WithFieldManager("platform"))
		s.upgrade(v1, v2)
		s.requireMendedAfter(v2, func() {
			var events []release.EventType
			result := s.undo(rollback.Previous, davit.WithAnnotations(map[string]string{"ticket": "42"}),
				davit.WithEvents(func(e release.Event) { events = append(events, e.Type) }))
			assert.Equal(t, s.key(), result.Release)
			require.NotEmpty(t, result.Plan.Warnings)
			assert.Contains(t, result.Plan.Warnings[0], "belongs to release "+s.key().String()+", so this is drift")
			assert.Equal(t, []release.EventType{release.EventWarning, release.EventPlanned, release.EventObject, release.EventProgress, release.EventFinished},
				slices.Compact(events))
			assert.Subset(t, s.drifted(), []string{
				"spec.template.spec.containers[name=app].image", "spec.template.spec.containers[name=app].env[name=EXTRA]",
				"spec.template.spec.containers[name=sidecar]",
			})
		})
		assert.NotContains(t, s.get("web").GetAnnotations(), "ticket")
	})
}

// Nothing is awaited here, so that the undo falls in the same second as the upgrade before it.
func TestEveryKindOfUndoIsDrift(t *testing.T) {
	t.Parallel()
	const current = `{name: app, image: "sim.test/ready:v2", env: [{name: A, value: a}, {name: B, value: b}]}`
	for name, before := range map[string]string{
		"a value":   `{name: app, image: "sim.test/ready:v1", env: [{name: A, value: a}, {name: B, value: b}]}`,
		"one more":  `{name: app, image: "sim.test/ready:v2", env: [{name: A, value: a}, {name: B, value: b}, {name: C, value: c}]}`,
		"one less":  `{name: app, image: "sim.test/ready:v2", env: [{name: A, value: a}]}`,
		"the order": `{name: app, image: "sim.test/ready:v2", env: [{name: B, value: b}, {name: A, value: a}]}`,
		"a default": `{name: app, image: "sim.test/ready:v2", imagePullPolicy: Never, env: [{name: A, value: a}, {name: B, value: b}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "Deployment")
			s.upgrade(before)
			s.admin = s.newClient(s.Config(), davit.WithWait(false))
			s.upgrade(current)
			for range 2 {
				s.requireMendedAfter(current, func() { s.undo(rollback.Previous, davit.WithWait(false)) })
			}
		})
	}
}

func TestUpgradeToAnotherManifestAfterAnUndo(t *testing.T) {
	s := newScene(t, "Deployment")
	s.upgrade(v1, v2)
	s.undo(1)
	s.upgrade(v3)
	s.apply("fresh", v3)
	assert.Equal(t, s.template("fresh"), s.template("web"))
}

func TestReleaseWhoseRecordsAreOutOfReach(t *testing.T) {
	s := newScene(t, "Deployment")
	s.admin = s.newClient(s.Config(), davit.WithFieldManager("platform"), davit.WithStorage(storage.Memory()))
	s.upgrade(v1, v2)
	s.requireMendedAfter(v2, func() { assert.Equal(t, s.key(), s.undo(1).Release) })
}

func TestCopiedLabelsAreNoOwnership(t *testing.T) {
	s := newScene(t, "Deployment")
	s.rollOut("web", v1, v2)
	s.patch(`{"metadata":{"labels":{"` + release.LabelName + `":"shop","` + release.LabelNamespace + `":"` + s.ns + `"}}}`)
	result := s.undo(1)
	assert.Zero(t, result.Release)
	assert.Empty(t, result.Plan.Warnings)
}

func TestCancelledUndoStillHandsItsFieldsOver(t *testing.T) {
	s := newScene(t, "Deployment")
	s.upgrade(v1, v2)
	s.requireMendedAfter(v2, func() {
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		_, err := s.Workload(ctx, s.web, 1, davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventObject {
				cancel()
			}
		}))
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestUndoThatDiedBetweenItsWrites(t *testing.T) {
	s := newScene(t, "Deployment")
	s.upgrade(v1, v2)
	s.requireMendedAfter(v2, func() {
		var dead atomic.Bool
		s.transport.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if dead.Load() {
				return nil, faults.ErrDead
			}
			resp, err := next.RoundTrip(req)
			if faults.Describe(req).Write && err == nil && resp.StatusCode == http.StatusOK {
				dead.Store(true)
			}
			return resp, err
		})
		warnings := s.undo(1, davit.WithWait(false)).Plan.Warnings
		require.Len(t, warnings, 2)
		assert.Contains(t, warnings[1], faults.ErrDead.Error())
	})
}
