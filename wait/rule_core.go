package wait

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func claimVerdict(claim *corev1.PersistentVolumeClaim) Verdict {
	switch claim.Status.Phase {
	case corev1.ClaimBound:
		return ready("bound")
	case corev1.ClaimLost:
		return failed("its volume %s is lost", claim.Spec.VolumeName)
	}
	return progressing("not bound yet")
}

func serviceVerdict(service *corev1.Service) Verdict {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
		return progressing("its load balancer has no address yet")
	}
	return Verdict{State: Ready}
}

// budgetVerdict does not ask for healthy pods: that is for their workload to say, which may come in a later stage.
func budgetVerdict(obj *unstructured.Unstructured) Verdict {
	// The controller acknowledges no generation while it cannot count the pods, as it never can a DaemonSet's.
	if c, _ := findCondition(obj, policyv1.DisruptionAllowedCondition); c.reason == policyv1.SyncFailedReason {
		return ready("it allows no disruption: %s", c.message)
	}
	if number(obj.Object, "status", "observedGeneration") < obj.GetGeneration() {
		return awaitingController(obj.GetGeneration())
	}
	return Verdict{State: Ready}
}
