package wait

import (
	"bytes"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const reasonDeadline = "ProgressDeadlineExceeded"

func deploymentVerdict(d *appsv1.Deployment) Verdict {
	v := rolloutVerdict(d)
	if v.State == Ready || d.Status.ObservedGeneration < max(d.Generation, 1) {
		return v
	}
	for _, c := range d.Status.Conditions {
		if c.Reason == reasonDeadline && !specWrittenSince(d, c.LastUpdateTime) {
			return failed("%s: %s", c.Reason, v.Message)
		}
	}
	return v
}

// rolloutVerdict takes no notice of the progress deadline.
func rolloutVerdict(d *appsv1.Deployment) Verdict {
	s := d.Status
	switch {
	case s.ObservedGeneration < max(d.Generation, 1):
		return awaitingController(d.Generation)
	case d.Spec.Paused:
		return ready("paused")
	}
	// The Available condition is no evidence: it holds with no ready pod at all if one may be unavailable.
	want := ptr.Deref(d.Spec.Replicas, 1)
	v := replicasVerdict(want, s.Replicas, s.AvailableReplicas)
	if s.UpdatedReplicas < want {
		v = progressing("%d of %d replicas updated", s.UpdatedReplicas, want)
	} else if old := s.Replicas - s.UpdatedReplicas; old > 0 {
		v = progressing("%d of %d replicas updated, %d old still running", s.UpdatedReplicas, want, old)
	}
	return v
}

// specWrittenSince recognises a passed deadline that belongs to an earlier rollout. After a rollback the controller
// acknowledges the new generation first, and clears that condition only when it has seen progress.
func specWrittenSince(d *appsv1.Deployment, t metav1.Time) bool {
	return slices.ContainsFunc(d.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.Time != nil && !e.Time.Before(&t) &&
			e.FieldsV1 != nil && bytes.Contains(e.FieldsV1.GetRawBytes(), []byte(`"f:template"`))
	})
}
