package wait

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func jobVerdict(job *batchv1.Job) Verdict {
	s := job.Status
	for _, c := range s.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == batchv1.JobComplete:
			return ready("complete")
		case c.Type == batchv1.JobFailed:
			return failed("%s", join(": ", c.Reason, c.Message))
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return ready("suspended")
	}
	return progressing("%d active, %d succeeded, %d failed", s.Active, s.Succeeded, s.Failed)
}
