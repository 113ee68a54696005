package operator_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
)

// started returns a scene in which a run was asked for after the operator had made the given reports.
func started(t *testing.T, change func(*operator.Protocol), before ...string) *scene {
	t.Parallel()
	s := newScene(t, change)
	s.prepare()
	s.patch(before...)
	require.NoError(t, s.Start(s.ctx))
	return s
}

func asKyma(*operator.Protocol) {}

func withoutSigns(p *operator.Protocol) { p.Trigger.Cleared = false }

func TestEarlierResultIsNotThisRuns(t *testing.T) {
	const touched = `{"status":{"description":"old","conditions":[{"type":"Installing"}]}}`
	for name, c := range map[string]struct {
		change        func(*operator.Protocol)
		before, steps []string
		want          []string
	}{
		"a success": {asKyma, []string{installed}, []string{touched, working, cleared, installed},
			[]string{"pending", "in progress: old", "installed: old"}},
		"a success, and a run that reports no progress": {asKyma, []string{installed}, []string{touched, `{"status":{"description":"new"}}`, cleared},
			[]string{"pending", "installed: new"}},
		"a failure, and another": {asKyma, []string{failed}, []string{touched, `{"status":{"description":"new","errorLog":[{"log":"again"}]}}`, installed, cleared},
			[]string{"pending", "failed: new", "pending", "installed: new"}},
		"an uninstall": {asKyma, []string{uninstalled}, []string{touched, working, cleared, installed},
			[]string{"pending", "in progress: old", "installed: old"}},
		"a trigger that is cleared first": {withoutSigns, []string{installed}, []string{cleared, touched, working, installed},
			[]string{"pending", "in progress: old", "installed: old"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := started(t, c.change, c.before...)
			var states []string
			for state, err := range s.Watch(s.ctx) {
				require.NoError(t, err)
				if len(states) == 0 {
					assert.Equal(t, operator.State{Phase: operator.Pending, Triggered: true}, state)
					s.patch(c.steps...)
				}
				states = append(states, state.String())
			}
			assert.Equal(t, c.want, states)
		})
	}
}

func TestRunThatEndedBeforeTheWatchBegan(t *testing.T) {
	counting := func(p *operator.Protocol) { p.Trigger.Cleared, p.Status.Run = false, "status.runs" }
	for name, c := range map[string]struct {
		change func(*operator.Protocol)
		last   string
		want   []string
	}{
		"told by the trigger":          {asKyma, cleared, []string{"installed"}},
		"told by a counter":            {counting, `{"status":{"runs":2}}`, []string{"installed"}},
		"told by the server's history": {withoutSigns, `{}`, []string{"pending", "in progress", "installed"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := started(t, c.change, installed)
			s.patch(working, c.last, installed)
			s.connect(s.Config()) // as another process would
			assert.Equal(t, operator.Installed, s.phase())
			states, err := s.follow()
			require.NoError(t, err)
			assert.Equal(t, c.want, states)
		})
	}
}

func TestStartingAgainAfterTheOperatorGaveUp(t *testing.T) {
	s := started(t, asKyma)
	states, err := s.follow(s.patching(failed), s.patching(cleared), func() {
		state, err := s.State(s.ctx)
		require.NoError(t, err)
		require.False(t, state.Triggered)
		require.NoError(t, s.Start(s.ctx))
	}, s.patching(working, cleared, installed))
	require.NoError(t, err)
	assert.Equal(t, []string{"pending", "failed", "failed", "pending", "in progress", "installed"}, states)
}

func TestTriggerSetByHand(t *testing.T) {
	s := started(t, asKyma)
	s.patch(cleared, installed, `{"metadata":{"labels":{"action":"uninstall"}}}`)
	states, err := s.follow(s.patching(`{"status":{"state":"Uninstalled"},"metadata":{"labels":{"action":null}}}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"pending", "uninstalled"}, states)

	_, err = s.follow()
	assert.ErrorIs(t, err, operator.ErrSuperseded, "the last that was asked for here was an install")
}

func TestWatchSurvivesItsConnection(t *testing.T) {
	for name, hook := range map[string]faults.Hook{
		"cut": faults.CutWatches(50 * time.Millisecond), "expired": faults.ExpireWatches(3), "unavailable": faults.Unavailable(2),
		"closed": func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if faults.Describe(req).Watch {
				req = req.Clone(req.Context())
				query := req.URL.Query()
				query.Set("timeoutSeconds", "1")
				req.URL.RawQuery = query.Encode()
			}
			return next.RoundTrip(req)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := started(t, asKyma, installed)
			s.transport.Intercept(hook)
			s.transport.Reset()
			done := make(chan []string, 1)
			go func() {
				states, err := s.follow()
				assert.NoError(t, err)
				done <- states
			}()
			testcluster.Eventually(t, "the watch to be opened again", func() bool { return s.watches() >= 2 })
			s.patch(`{"status":{"description":"new"},"metadata":{"labels":{"action":null}}}`)
			assert.Equal(t, []string{"pending", "installed: new"}, <-done)
		})
	}
}

func (s *scene) watches() (n int) {
	for _, request := range s.transport.Requests() {
		if request.Watch {
			n++
		}
	}
	return n
}

func TestWatchWithOnlyTheRightToGet(t *testing.T) {
	s := started(t, asKyma)
	s.key.Name = "rights"
	s.deploy(yaml(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}, rules: [{apiGroups: ["*"], resources: [installations], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: r},
	roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}, subjects: [{kind: User, name: reader}]}`))
	s.connect(s.User(t, "reader"))
	testcluster.Eventually(t, "the role to count", func() bool { _, err := s.State(s.ctx); return err == nil })
	states, err := s.follow(s.patching(working), s.patching(`{"status":{"state":"Installed"},"metadata":{"labels":{"action":null}}}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"pending", "in progress", "installed"}, states)
}

func TestDeletionEndsTheWatch(t *testing.T) {
	for _, expired := range []int{0, 1} {
		for _, replaced := range []bool{false, true} {
			t.Run(fmt.Sprint(expired, replaced), func(t *testing.T) {
				s := started(t, asKyma)
				s.transport.Intercept(faults.ExpireWatches(expired))
				states, err := s.follow(func() {
					if s.remove(); replaced {
						s.prepare()
						s.patch(installed)
					}
				})
				require.ErrorIs(t, err, operator.ErrDeleted)
				assert.Equal(t, []string{"pending"}, states)
				if !replaced {
					_, err = s.follow()
					assert.ErrorIs(t, err, release.ErrNotFound)
				}
			})
		}
	}
}

func TestResourceThatMovesToAnotherVersionIsNotGone(t *testing.T) {
	s := started(t, func(p *operator.Protocol) { p.Version = "" })
	crds := s.Dynamic.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	moved := schema.GroupVersionResource{Group: s.protocol.Resource.Group, Version: "v2", Resource: plural(s.protocol)}
	states, err := s.follow(func() {
		_, err := crds.Patch(s.ctx, moved.GroupResource().String(), types.JSONPatchType, []byte(`[
			{"op":"copy","from":"/spec/versions/0","path":"/spec/versions/1"}, {"op":"add","path":"/spec/versions/0/served","value":false},
			{"op":"add","path":"/spec/versions/1/name","value":"v2"}, {"op":"add","path":"/spec/versions/1/storage","value":false}]`), metav1.PatchOptions{})
		require.NoError(t, err)
		testcluster.Eventually(t, "the new version", func() bool {
			apis, err := s.admin.Cluster().Discover(s.ctx)
			require.NoError(t, err)
			resource, _ := apis.Find(s.protocol.Resource.GroupKind(), "")
			_, err = s.Dynamic.Resource(moved).Namespace(s.ns).Patch(s.ctx, s.protocol.Resource.Name, types.MergePatchType,
				[]byte(`{"status":{"state":"Installed","description":"a\u001b[2J\nb"},"metadata":{"labels":{"action":null}}}`), metav1.PatchOptions{})
			return err == nil && resource.Version == moved.Version
		})
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"pending", "installed: a b"}, states)
}

func TestCancellationEndsTheWatch(t *testing.T) {
	s := started(t, asKyma)
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(s.ctx)
	_, err := s.follow(s.patching(working), cancel)
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "it is still in progress")
}

// It is not parallel, so that no other test's goroutines come and go.
func TestLeavingTheLoopLeaksNothing(t *testing.T) {
	s := newScene(t)
	s.prepare()
	require.NoError(t, s.Start(s.ctx))
	before := goleak.IgnoreCurrent()
	for state, err := range s.Watch(s.ctx) {
		require.NoError(t, err)
		if state.Phase == operator.InProgress {
			break
		}
		s.patch(working, failed, working)
	}
	assert.Equal(t, 1, s.watches())
	testcluster.Eventually(t, "the watch's goroutines to end", func() bool { return goleak.Find(before) == nil })
}
