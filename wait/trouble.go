package wait

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

type severity int

const (
	// The zero severity explains a delay, and never ends a wait.
	_ severity = iota
	// crashed is a pod that ended badly, which its controller may make up for.
	crashed
	// stubborn ends a wait once it has outlasted the grace period.
	stubborn
	// fatal ends a wait at once.
	fatal
)

// trouble is a Cause, with what it takes to weigh it and to fetch its events and log.
type trouble struct {
	Cause
	severity severity
	// about is the object whose events tell more.
	about types.UID
	// ran means that the container has a log, and restarted that the telling one is its previous run's.
	ran, restarted bool
}

// worstOf returns the first of the gravest troubles, or the zero value.
func worstOf(troubles []trouble) trouble {
	if len(troubles) == 0 {
		return trouble{}
	}
	return slices.MaxFunc(troubles, func(a, b trouble) int { return cmp.Compare(a.severity, b.severity) })
}

// podTroubles says why a pod is not ready.
func podTroubles(pod *corev1.Pod) []trouble {
	if pod.Status.Phase == corev1.PodSucceeded || podReady(pod) {
		return nil
	}
	var troubles []trouble
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if t, ok := containerTrouble(pod, c); ok {
			// What a failed pod's containers last said stays for good, and no longer holds anything up.
			if pod.Status.Phase == corev1.PodFailed {
				t.severity = min(t.severity, crashed)
			}
			troubles = append(troubles, t)
		}
	}
	if len(troubles) > 0 {
		return troubles
	}
	t := trouble{about: pod.UID, Cause: Cause{
		Pod: pod.Name, Reason: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), Message: pod.Status.Message,
	}}
	for _, c := range pod.Status.Conditions {
		if c.Status == corev1.ConditionFalse && c.Reason != "" && pod.Status.Reason == "" {
			t.Reason, t.Message = c.Reason, c.Message
			break
		}
	}
	return []trouble{t}
}

func containerTrouble(pod *corev1.Pod, c corev1.ContainerStatus) (trouble, bool) {
	t := trouble{about: pod.UID, Cause: Cause{Pod: pod.Name, Container: c.Name}}
	last := c.LastTerminationState.Terminated
	t.ran, t.restarted = c.State.Waiting == nil || last != nil, c.State.Running != nil && last != nil
	switch s := c.State; {
	case s.Waiting != nil:
		t.Reason, t.Message = cmp.Or(s.Waiting.Reason, "Waiting"), s.Waiting.Message
		switch t.Reason {
		case "PodInitializing":
			return t, false
		case "InvalidImageName":
			// After the image has been mended in place, the status is behind for a moment.
			if t.severity = stubborn; hasImage(pod, c) {
				t.severity = fatal
			}
		case "CrashLoopBackOff", "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull",
			"ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed",
			"CreateContainerConfigError", "CreateContainerError", "RunContainerError",
			"PreCreateHookError", "PreStartHookError", "PostStartHookError":
			t.severity = stubborn
		}
		if last != nil {
			t.Message = join("; ", t.Message, join(" ", "last ended with", last.Reason+",", exitText(last)))
		}
	case s.Terminated != nil:
		t.Reason, t.Message, t.severity = cmp.Or(s.Terminated.Reason, "Error"), exitText(s.Terminated), crashed
		// A crash loop spends part of its time in this state.
		if c.RestartCount > 0 {
			t.severity = stubborn
		}
		if s.Terminated.ExitCode != 0 {
			return t, true
		}
		t.Message += ", though it is meant to keep running"
		return t, pod.Spec.RestartPolicy == corev1.RestartPolicyAlways &&
			slices.ContainsFunc(lasting(pod), func(spec corev1.Container) bool { return spec.Name == c.Name })
	default:
		t.Reason, t.Message = "NotReady", "running, but not ready"
	}
	return t, !c.Ready
}

func hasImage(pod *corev1.Pod, status corev1.ContainerStatus) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.Name == status.Name && c.Image == status.Image
	})
}

func exitText(t *corev1.ContainerStateTerminated) string {
	return join(": ", fmt.Sprintf("exit code %d", t.ExitCode), t.Message)
}
