package testcluster

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// shortLife is how long a short-lived image runs. Like the other times it counts from one that is rounded down to a second.
	shortLife = 2 * time.Second
	// The kubelet shows a container as terminated until it next looks at the pod. It restarts it then the first time, and
	// after a back-off that doubles from the second time on.
	nextLook     = time.Second
	firstBackOff = 10 * time.Second
	maxBackOff   = 5 * time.Minute
)

// ending is how the runs of a short-lived image end.
type ending struct {
	code   int32
	reason string
	// once means that only the first run does.
	once bool
}

func endingOf(image string) (ending, bool) {
	e, found := map[string]ending{
		ImageExits: {0, "Completed", false}, ImageOOM: {137, "OOMKilled", false}, ImageCrashOnce: {1, "Error", true},
	}[image]
	return e, found
}

// restarting takes a short-lived container at most one step further through its runs and back-offs, so that even on a
// busy machine each is seen.
func (s simulation) restarting(c *corev1.Container, e ending, restarts bool) corev1.ContainerStatus {
	cs := corev1.ContainerStatus{Name: c.Name, Image: c.Image}
	for _, known := range slices.Concat(s.pod.Status.InitContainerStatuses, s.pod.Status.ContainerStatuses) {
		if known.Name == c.Name {
			cs = known
		}
	}
	passed := func(since metav1.Time, d time.Duration) bool {
		left := time.Until(since.Add(d))
		if left > 0 {
			s.again(left)
		}
		return left <= 0
	}
	now, lasts := metav1.Now().Rfc3339Copy(), func() bool { return e.once && cs.RestartCount > 0 }
	start := func() {
		cs.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
		cs.Ready = lasts() || c.ReadinessProbe == nil
	}
	backOff := min(firstBackOff<<min(max(cs.RestartCount-1, 0), 5), maxBackOff)
	switch state, last := cs.State, cs.LastTerminationState.Terminated; {
	case state.Running != nil:
		if !lasts() && passed(state.Running.StartedAt, shortLife) {
			cs.Ready, cs.State = false, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: e.code, Reason: e.reason, StartedAt: state.Running.StartedAt, FinishedAt: now,
			}}
		}
	case state.Terminated != nil:
		if !restarts || !passed(state.Terminated.FinishedAt, nextLook) {
			break
		}
		if cs.LastTerminationState, cs.State = state, s.backingOff(c, backOff); cs.RestartCount == 0 {
			cs.RestartCount++
			start()
		}
	case last == nil:
		start()
	case passed(last.FinishedAt, backOff):
		cs.RestartCount++
		start()
	}
	return cs
}

func (s simulation) backingOff(c *corev1.Container, d time.Duration) corev1.ContainerState {
	return waiting("CrashLoopBackOff", fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", d, c.Name, fullName(s.pod)))
}

func fullName(pod *corev1.Pod) string {
	return fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
}
