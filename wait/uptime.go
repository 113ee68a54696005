package wait

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// start is one run of a container that has no readiness probe, and so has to stay up to count.
type start struct {
	id startID
	// reported is when the API server last heard of it, and before how long it had run by then for certain.
	reported time.Time
	before   time.Duration
	// past says how its last run ended, if it had one.
	past string
}

type startID struct {
	pod       types.UID
	container string
	restarts  int32
	// at is by the node's clock, and only tells one run from another.
	at int64
}

// lasting returns the containers that run for as long as the pod does: its own, and the sidecars among its init containers.
func lasting(pod *corev1.Pod) []corev1.Container {
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	return append(sidecars, pod.Spec.Containers...)
}

// startsOf returns the runs of a pod's lasting containers that have no readiness probe, and whether all of those that
// have a status are running.
func startsOf(pod *corev1.Pod) (starts []start, running bool) {
	containers := lasting(pod)
	// Where a probe or a gate held the pod back, a container has run at least until that passed. Both times are the node's.
	var passed time.Time
	probed := slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil })
	for _, c := range pod.Status.Conditions {
		if ((probed && c.Type == corev1.ContainersReady) || (len(pod.Spec.ReadinessGates) > 0 && c.Type == corev1.PodReady)) && c.LastTransitionTime.After(passed) {
			passed = c.LastTransitionTime.Time
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if !slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == status.Name && c.ReadinessProbe == nil }) {
			continue
		}
		if status.State.Running == nil {
			return nil, false
		}
		at := status.State.Running.StartedAt.Time
		s := start{id: startID{pod.UID, status.Name, status.RestartCount, at.Unix()}, reported: statusWritten(pod)}
		if !at.IsZero() && passed.After(at.Add(tick)) {
			s.before = passed.Sub(at) - tick
		}
		if last := status.LastTerminationState.Terminated; last != nil {
			s.past = fmt.Sprintf("it last ended with %s, exit code %d", last.Reason, last.ExitCode)
		}
		starts = append(starts, s)
	}
	return starts, true
}

// uptimes knows when each run will have lasted for the settling time, by the monotonic clock.
type uptimes struct {
	clock  *serverClock
	settle time.Duration
	due    map[startID]time.Time
}

// dueOf returns zero for a run that had settled when it was first seen.
func (u *uptimes) dueOf(s start) time.Time {
	due, known := u.due[s.id]
	if known {
		return due
	}
	// A run that another wait has seen settle must not be waited for again, so the doubt of a tick counts for it.
	// Below two ticks that doubt is all there is.
	if age := s.before + u.clock.since(s.reported); age < max(u.settle, 2*tick) {
		due = time.Now().Add(u.settle - max(0, age-tick))
	}
	u.due[s.id] = due
	return due
}

// last returns the run of these pods that settles last, and when.
func (u *uptimes) last(pods []dependent) (last start, due time.Time) {
	for _, pod := range pods {
		for _, s := range pod.starts {
			if d := u.dueOf(s); d.After(due) {
				last, due = s, d
			}
		}
	}
	return last, due
}
