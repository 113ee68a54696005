package wait

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podVerdict(pod *corev1.Pod) Verdict {
	s := pod.Status
	switch {
	case s.Phase == corev1.PodSucceeded:
		return ready("succeeded")
	case s.Phase == corev1.PodFailed:
		return failed("%s", join(": ", "the pod failed", s.Reason, s.Message))
	case s.ObservedGeneration > 0 && s.ObservedGeneration < pod.Generation:
		return awaitingController(pod.Generation)
	case podReady(pod) && mustSucceed(pod):
		return progressing("running")
	case podReady(pod):
		return Verdict{State: Ready}
	}
	worst := worstOf(podTroubles(pod))
	if worst.severity == fatal {
		return failed("%s", worst.Reason)
	}
	return progressing("%s", join(": ", "not ready", worst.Reason))
}

// mustSucceed reports whether the pod is a task of its own, such as a hook.
func mustSucceed(pod *corev1.Pod) bool {
	policy := pod.Spec.RestartPolicy
	return metav1.GetControllerOf(pod) == nil && (policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure)
}

func podReady(pod *corev1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}
