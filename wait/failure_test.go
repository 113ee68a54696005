package wait_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func TestLastingFailuresEndTheWaitWithTheirCause(t *testing.T) {
	t.Parallel()
	const never = time.Hour
	cases := []struct {
		manifest      string
		grace         time.Duration
		reason, event string
		log           bool
	}{
		{deployment("a", testcluster.ImageInvalid), never, "InvalidImageName", "Error: InvalidImageName", false},
		{pod("b", testcluster.ImageInvalid, "Never"), never, "InvalidImageName", "Error: InvalidImageName", false},
		{job("c", testcluster.ImageFail, ""), never, "Error", "", true},
		{pod("d", testcluster.ImageFail, "Never"), never, "Error", "", true},
		{workload("Deployment", "e", testcluster.ImageCrashLoop, "replicas: 3"), 100 * time.Millisecond, "CrashLoopBackOff", "Back-off restarting", true},
		{workload("StatefulSet", "f", testcluster.ImagePullFailure, ""), 0, "ImagePull", "Failed to pull image", false},
		{workload("DaemonSet", "g", testcluster.ImageNeedsConfig, ""), 0, "CreateContainerConfigError", `configmap "settings" not found`, false},
		{workload("ReplicaSet", "h", testcluster.ImageCrashLoop, ""), 0, "CrashLoopBackOff", "Back-off restarting", true},
		{pod("i", testcluster.ImageCrashLoop, "Always"), 0, "CrashLoopBackOff", "Back-off restarting", true},
	}
	s := newScene(t)
	var objs []*unstructured.Unstructured
	var waits []*pending
	for i, c := range cases {
		objs = append(objs, s.apply(c.manifest))
		waits = append(waits, s.begin(untilReady, written(objs[i]), wait.WithGrace(c.grace)))
	}
	for i, c := range cases {
		e := failure(t, <-waits[i].done, wait.ErrFailed)
		status := e.Statuses[0]
		require.Equal(t, kube.RefOf(objs[i]), status.Ref)
		require.Equal(t, wait.Failed, status.State, e)
		require.NotEmpty(t, status.Causes, e)
		cause := status.Causes[0]
		require.True(t, strings.HasPrefix(cause.Pod, objs[i].GetName()), e)
		require.Equal(t, "app", cause.Container, e)
		require.Contains(t, cause.Reason, c.reason, e)
		require.Contains(t, strings.Join(cause.Events, "\n"), c.event, e)
		require.Equal(t, c.log, strings.Contains(e.Error(), "log: "+testcluster.CrashLog), e)
	}
}

func TestProgressDeadlineFailsAndDoesNotOutliveItsRollout(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	version := func(image string, deadline int) wait.Target {
		return written(s.apply(workload("Deployment", "web", image, fmt.Sprintf("progressDeadlineSeconds: %d", deadline))))
	}
	require.NoError(t, s.waiter().Ready(s.ctx, version("nginx", 600)))
	e := failure(t, s.waiter().Ready(s.ctx, version(testcluster.ImageHeld, 1)), wait.ErrFailed)
	require.Contains(t, e.Statuses[0].Message, "ProgressDeadlineExceeded")
	require.NoError(t, s.waiter().Ready(s.ctx, version("nginx", 600)))
}

func TestProgressDeadlineDoesNotOutliveAChangeThatOnlyRemoves(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	d := s.apply(workload("Deployment", "web", testcluster.ImageHeld, "progressDeadlineSeconds: 1"))
	require.NoError(t, s.waiter(wait.WithCheck(kube.RefOf(d).GroupKind(), wait.Field(".status.replicas", "1"))).Ready(s.ctx, written(d)))
	d = s.patch(d, `{spec: {template: {metadata: {annotations: {more: x}}}}}`)
	require.ErrorContains(t, s.waiter().Ready(s.ctx, written(d)), "ProgressDeadlineExceeded")

	// With no pod ready the controller has nothing to do, and the condition stays.
	p := s.begin(untilReady, written(s.patch(d, `{spec: {template: {metadata: {annotations: null}}}}`)))
	p.reports("1 old still running")
	s.patch(d, `{spec: {progressDeadlineSeconds: 600}}`) // or this rollout could pass its own
	s.Behave(t, s.ns, "app=web", testcluster.ImageReady)
	p.succeeds()
}

func TestQuotaRefusalFails(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	quota := s.apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: "0"}}}`)
	require.NoError(t, s.waiter(wait.WithCheck(kube.RefOf(quota).GroupKind(), wait.Field("status.used.pods", "0"))).Ready(s.ctx, written(quota)))
	var waits []*pending
	for _, manifest := range []string{
		deployment("d", "nginx"), workload("StatefulSet", "s", "nginx", ""), workload("DaemonSet", "ds", "nginx", ""), job("j", "busybox", ""),
	} {
		waits = append(waits, s.begin(untilReady, written(s.apply(manifest)), wait.WithGrace(50*time.Millisecond)))
	}
	for _, p := range waits {
		cause := failure(t, <-p.done, wait.ErrFailed).Statuses[0].Causes[0]
		require.Equal(t, "FailedCreate", cause.Reason)
		require.Contains(t, cause.Message, "exceeded quota")
	}
}

func TestRecoveryWithinTheGracePeriodPasses(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	p := s.beginAll(untilReady, []wait.Target{
		written(s.apply(deployment("crash", testcluster.ImageCrashLoop))), written(s.apply(deployment("config", testcluster.ImageNeedsConfig))),
	}, wait.WithGrace(time.Hour))
	s.awaitRequests(2, about("pods"))
	s.Behave(t, s.ns, "app=crash", testcluster.ImageReady)
	s.apply(configMap("settings", ""))
	p.succeeds()
}

func TestOldPodsDoNotCount(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	version := func(image string) []wait.Target {
		return []wait.Target{
			written(s.apply(deployment("d", image))),
			written(s.apply(workload("StatefulSet", "s", image, "updateStrategy: {type: OnDelete}"))),
			written(s.apply(workload("DaemonSet", "ds", image, "updateStrategy: {type: OnDelete}"))),
		}
	}
	broken := version(testcluster.ImageInvalid)
	testcluster.Eventually(t, "all to fail", func() bool {
		statuses, err := s.waiter().Status(s.ctx, broken...)
		return err == nil && strings.Count(fmt.Sprint(statuses), " failed InvalidImageName") == 3
	})
	// The slow pod keeps the wait open for longer than it takes to read the old pods.
	targets := append(version(testcluster.ImageHeld), written(s.apply(pod("slow", testcluster.ImageSlow, "Always"))))
	p := s.beginAll(untilReady, targets, wait.WithGrace(0))
	s.awaitRequests(5, func(r faults.Request) bool { return r.Watch && about("pods")(r) || r.Watch && about("replicasets")(r) })
	p.reports("slow ready")
	e := p.timesOut()
	require.Len(t, e.Statuses, 3)
	require.NotContains(t, e.Error(), "InvalidImageName")
}

func TestJobRemovedByItsTTLHasItsRealOutcome(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const ttl = "ttlSecondsAfterFinished: 0"
	good, bad := s.apply(job("good", "busybox", ttl)), s.apply(job("bad", testcluster.ImageFail, ttl))
	require.NoError(t, s.waiter().Gone(s.ctx, written(good), written(bad)))

	require.NoError(t, s.waiter().Ready(s.ctx, written(good)))
	e := failure(t, s.waiter(wait.WithFailFast(false)).Ready(s.ctx, written(good), written(bad)), wait.ErrFailed)
	require.Len(t, e.Statuses, 1)
	require.Contains(t, e.Statuses[0].Message, "BackoffLimitExceeded")

	s.apply(job("bad", "busybox", ""))
	require.ErrorContains(t, s.waiter().Ready(s.ctx, written(bad)), "BackoffLimitExceeded", "a later run is another Job")

	p := s.begin(untilReady, written(s.apply(job("watched", testcluster.ImageHeld, ttl))))
	p.reports("1 active")
	s.Behave(t, s.ns, "app=watched", testcluster.ImageReady)
	p.succeeds()

	s.transport.Intercept(faults.ExpireWatches(1))
	require.ErrorContains(t, failure(t, s.waiter().Ready(s.ctx, written(good)), wait.ErrFailed), "outcome can no longer be read")
}

func TestPodThatWasCleanedUpHasItsRealOutcome(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	task := s.apply(pod("task", "busybox", "Never"))
	require.NoError(t, s.waiter().Ready(s.ctx, written(task)))
	s.delete(task)
	_, err := s.Typed.CoreV1().Pods(s.ns).Get(s.ctx, "task", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err))
	require.NoError(t, s.waiter().Ready(s.ctx, written(task)))
}

func TestDeletionBeforeReadinessFails(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, manifest := range []string{deployment("web", testcluster.ImageHeld), job("task", testcluster.ImageHeld, "")} {
		obj := s.apply(manifest)
		p := s.begin(untilReady, written(obj))
		p.reports("progressing")
		s.delete(obj)
		require.ErrorContains(t, failure(t, <-p.done, wait.ErrFailed), "deleted before it became ready")
	}
}

func TestWithoutFailFastAFailureCanBeMended(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	p := s.begin(untilReady, written(s.apply(pod("web", testcluster.ImageInvalid, "Always"))), wait.WithFailFast(true), wait.WithFailFast(false))
	p.reports("failed InvalidImageName")
	s.apply(pod("web", "nginx", "Always"))
	p.succeeds()
}
