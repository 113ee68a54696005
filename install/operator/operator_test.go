package operator_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Steps of an operator that speaks Kyma's protocol.
const (
	working     = `{"status":{"state":"InProgress"}}`
	installed   = `{"status":{"state":"Installed"}}`
	uninstalled = `{"status":{"state":"Uninstalled"}}`
	failed      = `{"status":{"state":"Error","errorLog":[{"component":"db","log":"down","occurrences":1}]}}`
	cleared     = `{"metadata":{"labels":{"action":null}}}`
)

func TestLifeOfAProduct(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*operator.Protocol)
		robot  robot
		logged operator.ComponentError
	}{
		"Kyma":   {func(*operator.Protocol) {}, robot{secret: "db-installer-config", status: kymaStatus}, operator.ComponentError{Component: "db", Log: "no password", Occurrences: 2}},
		"second": {second, robot{secret: "db-settings", status: secondStatus}, operator.ComponentError{Log: "no password"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, c.change)
			p, r := s.protocol, c.robot
			r.cluster, r.protocol, r.namespace = s.Cluster, p, s.ns
			// run holds the robot back until the watch has begun, so that every state is seen.
			run := func(later ...func()) []string {
				stop := func() {}
				defer func() { stop() }()
				states, err := s.follow(append([]func(){func() { stop = r.start() }}, later...)...)
				require.NoError(t, err)
				return states
			}
			operatorUID := func() types.UID {
				d, err := s.Typed.AppsV1().Deployments(s.ns).Get(s.ctx, p.Deployment.Name, metav1.GetOptions{})
				require.NoError(t, err)
				return d.UID
			}
			password := operator.Override{Component: "db", Key: "password", Value: "hunter2", Secret: true}

			assert.Equal(t, operator.Absent, s.phase())
			_, err := install.New(s.admin).Install(s.ctx, s.key, product(p, "v1"))
			require.NoError(t, err)
			assert.Equal(t, operator.Prepared, s.phase())
			assert.Empty(t, s.trigger())
			first := operatorUID()

			require.NoError(t, s.Start(s.ctx))
			assert.Equal(t, []string{"pending", "in progress: v1", "failed: v1", "in progress: v1", "installed: v1"}, run(func() {}, func() {
				state, err := s.State(s.ctx)
				require.NoError(t, err)
				assert.Equal(t, []operator.ComponentError{c.logged}, state.Errors)
				assert.True(t, state.Triggered)
				s.deploy(product(p, "v1", password))
			}))
			assert.Equal(t, first, operatorUID(), "new overrides leave the operator at work")

			s.deploy(product(p, "v2", password))
			assert.NotEqual(t, first, operatorUID())
			old, err := s.Typed.CoreV1().Pods(s.ns).List(s.ctx, metav1.ListOptions{LabelSelector: "version=v1"})
			require.NoError(t, err)
			assert.Empty(t, old.Items)
			assert.Equal(t, operator.Installed, s.phase())
			require.NoError(t, s.Start(s.ctx))
			assert.Equal(t, operator.Pending, s.phase())
			assert.Equal(t, []string{"pending", "in progress: v2", "installed: v2"}, run())
			assert.False(t, s.deploy(product(p, "v2", password)).Changed)

			require.NoError(t, s.Uninstall(s.ctx))
			assert.Equal(t, []string{"pending", "in progress: v2", "uninstalled: v2"}, run())
			_, err = install.New(s.admin).Uninstall(s.ctx, s.key)
			require.NoError(t, err)
			assert.Equal(t, operator.Absent, s.phase())
		})
	}
}

func TestTriggersRefuseDuringARun(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	require.ErrorIs(t, s.Start(s.ctx), release.ErrNotFound)
	s.prepare()

	var callers sync.WaitGroup
	failures := make([]error, 6)
	for i := range failures {
		callers.Go(func() { failures[i] = s.Start(s.ctx) })
	}
	callers.Wait()
	winners := 0
	for _, err := range failures {
		if err == nil {
			winners++
		} else {
			assert.ErrorIs(t, err, operator.ErrInProgress)
		}
	}
	assert.Equal(t, 1, winners)

	s.patch(working)
	require.ErrorIs(t, s.Start(s.ctx), operator.ErrInProgress)
	require.ErrorIs(t, s.Uninstall(s.ctx), operator.ErrInProgress)
	assert.Equal(t, "install", s.trigger())

	// Neither a failure nor a request that nobody takes up is a dead end.
	s.patch(failed)
	require.NoError(t, s.Start(s.ctx))
	require.NoError(t, s.Uninstall(s.ctx))
	assert.Equal(t, "uninstall", s.trigger())
}

func TestStartSurvivesALostReplyAndHonoursDryRun(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.prepare()
	s.connect(s.Config(), davit.WithDryRun(true))
	require.NoError(t, s.Start(s.ctx))
	assert.Empty(t, s.trigger())

	s.connect(s.Config())
	hook, lost := faults.LoseReply(1)
	s.transport.Intercept(hook)
	require.NoError(t, s.Start(s.ctx))
	<-lost
	assert.Equal(t, "install", s.trigger())
}

func TestUnknownState(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.prepare()
	_, err := s.follow(s.patching(`{"status":{"state":"Dancing"}}`))
	require.ErrorIs(t, err, operator.ErrUnknownState)
	state, err := s.State(s.ctx)
	require.ErrorIs(t, err, operator.ErrUnknownState)
	assert.ErrorContains(t, err, `status.state is "Dancing"`)
	assert.Equal(t, "Dancing", state.Reported)
	assert.ErrorIs(t, s.Start(s.ctx), operator.ErrUnknownState)
}

func TestWhatCannotBeReadIsNotAbsent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.prepare()
	s.connect(s.User(t, "stranger"))
	_, err := s.State(s.ctx)
	require.ErrorContains(t, err, "forbidden")

	s.protocol.Version = "v9"
	s.connect(s.Config())
	_, err = s.State(s.ctx)
	require.ErrorIs(t, err, kube.ErrNotServed)

	s.protocol.Version, s.protocol.Resource.Namespace = "", ""
	s.connect(s.Config())
	_, err = s.State(s.ctx)
	require.ErrorIs(t, err, release.ErrInvalid)
}
