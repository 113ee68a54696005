package wait

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func replicasVerdict(want, have, available int32) Verdict {
	switch {
	case available < want:
		return progressing("%d of %d replicas available", available, want)
	case have > want:
		return progressing("scaling down from %d to %d replicas", have, want)
	}
	return ready("%d of %d replicas available", available, want)
}

func replicaSetVerdict(r *appsv1.ReplicaSet) Verdict {
	if r.Status.ObservedGeneration < max(r.Generation, 1) {
		return awaitingController(r.Generation)
	}
	return replicasVerdict(ptr.Deref(r.Spec.Replicas, 1), r.Status.Replicas, r.Status.AvailableReplicas)
}

func controllerVerdict(r *corev1.ReplicationController) Verdict {
	if r.Status.ObservedGeneration < max(r.Generation, 1) {
		return awaitingController(r.Generation)
	}
	return replicasVerdict(ptr.Deref(r.Spec.Replicas, 1), r.Status.Replicas, r.Status.AvailableReplicas)
}

func statefulSetVerdict(set *appsv1.StatefulSet) Verdict {
	s := set.Status
	if s.ObservedGeneration < max(set.Generation, 1) {
		return awaitingController(set.Generation)
	}
	if due := toUpdate(set); s.UpdatedReplicas < due {
		return progressing("%d of %d replicas updated", s.UpdatedReplicas, due)
	}
	available := s.ReadyReplicas
	if set.Spec.MinReadySeconds > 0 {
		available = s.AvailableReplicas
	}
	return replicasVerdict(ptr.Deref(set.Spec.Replicas, 1), s.Replicas, available)
}

// toUpdate returns how many pods the controller gives a new template.
func toUpdate(set *appsv1.StatefulSet) int32 {
	want := ptr.Deref(set.Spec.Replicas, 1)
	switch strategy := set.Spec.UpdateStrategy; {
	case strategy.Type == appsv1.OnDeleteStatefulSetStrategyType:
		return 0
	case strategy.RollingUpdate != nil:
		return want - ptr.Deref(strategy.RollingUpdate.Partition, 0)
	}
	return want
}

func daemonSetVerdict(set *appsv1.DaemonSet) Verdict {
	s := set.Status
	switch want := s.DesiredNumberScheduled; {
	case s.ObservedGeneration < max(set.Generation, 1):
		return awaitingController(set.Generation)
	case s.UpdatedNumberScheduled < want && set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType:
		return progressing("%d of %d pods updated", s.UpdatedNumberScheduled, want)
	case s.NumberAvailable < want:
		return progressing("%d of %d pods available", s.NumberAvailable, want)
	}
	return ready("%d of %d pods available", s.NumberAvailable, s.DesiredNumberScheduled)
}
