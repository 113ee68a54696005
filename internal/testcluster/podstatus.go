package testcluster

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// slowStart counts from the creation time, which is rounded down to a second.
const slowStart = 2 * time.Second

// simulation works out a pod's status. It gives the same answer until something changes, so that no write is needed.
type simulation struct {
	pod           *corev1.Pod
	aliases       *aliases
	age           time.Duration
	again         func(time.Duration)
	missingConfig func(*corev1.Container) string
}

func (s simulation) unschedulable(message string) corev1.PodStatus {
	status := s.pod.Status.DeepCopy()
	c := setCondition(status, corev1.PodScheduled, false)
	c.Reason, c.Message = corev1.PodReasonUnschedulable, message
	return *status
}

func (s simulation) status() corev1.PodStatus {
	status := s.pod.Status.DeepCopy()
	status.StartTime = &s.pod.CreationTimestamp
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	initialized, ready, succeeded, started, failed := true, true, true, true, false
	run := func(c *corev1.Container, exits bool) corev1.ContainerStatus {
		if !initialized {
			return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: waiting("PodInitializing", ""), Started: new(false)}
		}
		cs := s.container(c, exits)
		cs.Started = new(cs.State.Running != nil)
		failed = failed || cs.State.Terminated != nil && !s.restarts(exits, cs.State.Terminated.ExitCode) && cs.State.Terminated.ExitCode != 0
		return cs
	}
	for _, c := range s.pod.Spec.InitContainers {
		sidecar := c.RestartPolicy != nil
		cs := run(&c, !sidecar)
		if sidecar { // one that has started does not hold the others back again
			initialized, ready = initialized && (cs.State.Waiting == nil || cs.RestartCount > 0), ready && cs.Ready
		} else {
			cs.Ready = cs.State.Terminated != nil && cs.State.Terminated.ExitCode == 0
			initialized = initialized && cs.Ready
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, cs)
	}
	for _, c := range s.pod.Spec.Containers {
		cs := run(&c, s.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways)
		ready = ready && cs.Ready
		succeeded = succeeded && cs.State.Terminated != nil && cs.State.Terminated.ExitCode == 0 && s.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
		started = started && (cs.State.Waiting == nil || cs.RestartCount > 0)
		status.ContainerStatuses = append(status.ContainerStatuses, cs)
	}
	switch {
	case failed:
		status.Phase = corev1.PodFailed
	case succeeded:
		status.Phase = corev1.PodSucceeded
	case started:
		status.Phase = corev1.PodRunning
	default:
		status.Phase = corev1.PodPending
	}
	setCondition(status, corev1.PodScheduled, true)
	setCondition(status, corev1.PodInitialized, initialized)
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		switch c := setCondition(status, kind, ready); {
		case failed:
			c.Reason = "PodFailed"
		case succeeded:
			c.Reason = "PodCompleted"
		case !ready:
			c.Reason = "ContainersNotReady"
		}
	}
	return *status
}

// restarts reports whether a container is started again after it has ended with code.
func (s simulation) restarts(exits bool, code int32) bool {
	return !exits || code != 0 && s.pod.Spec.RestartPolicy != corev1.RestartPolicyNever
}

// container simulates one container. exits says whether it is meant to end.
func (s simulation) container(c *corev1.Container, exits bool) corev1.ContainerStatus {
	at := s.pod.CreationTimestamp
	cs := corev1.ContainerStatus{Name: c.Name, Image: c.Image}
	cs.State.Running = &corev1.ContainerStateRunning{StartedAt: at}
	exit := func(code int32, reason string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, StartedAt: at, FinishedAt: at}}
	}
	image := s.aliases.behaviour(s.pod, c.Image)
	if e, shortLived := endingOf(image); shortLived {
		return s.restarting(c, e, s.restarts(exits, e.code))
	}
	switch {
	case image == ImageHeld, image == ImageSlow && s.young():
	case image == ImageInvalid:
		cs.State = waiting("InvalidImageName", fmt.Sprintf(
			"Failed to apply default image tag %q: couldn't parse image name %[1]q: invalid reference format: repository name must be lowercase", c.Image))
	case image == ImagePullFailure && s.young():
		cs.State = waiting("ErrImagePull", fmt.Sprintf("failed to pull image %q: not found", c.Image))
	case image == ImagePullFailure:
		cs.State = waiting("ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q", c.Image))
	case (image == ImageFail || image == ImageCrashLoop) && !s.restarts(exits, 1):
		cs.State = exit(1, "Error")
	case image == ImageFail, image == ImageCrashLoop:
		cs.State = s.backingOff(c, 4*firstBackOff)
		cs.RestartCount, cs.LastTerminationState = 3, exit(1, "Error")
	default:
		if image == ImageNeedsConfig {
			if message := s.missingConfig(c); message != "" {
				s.again(recheck)
				cs.State = waiting("CreateContainerConfigError", message)
				return cs
			}
		}
		if cs.Ready = !exits; exits {
			cs.State = exit(0, "Completed")
		}
	}
	return cs
}

// young reports whether the pod is still in its slow start, and if so has it looked at again afterwards.
func (s simulation) young() bool {
	if s.age < slowStart {
		s.again(slowStart - s.age)
	}
	return s.age < slowStart
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) *corev1.PodCondition {
	want := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		want.Status = corev1.ConditionTrue
	}
	for i, c := range status.Conditions {
		if c.Type == kind {
			if c.Status != want.Status {
				status.Conditions[i] = want
			}
			return &status.Conditions[i]
		}
	}
	status.Conditions = append(status.Conditions, want)
	return &status.Conditions[len(status.Conditions)-1]
}
