package wait

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/rollout"
	"github.com/davit/davit/internal/watches"
)

// judgeDeadline lets a passed deadline count only if the ReplicaSet that the condition names is the current one.
// A change that only removes fields leaves no trace in managedFields, by which the rule goes.
func (g *group) judgeDeadline(ctx context.Context, deployment *unstructured.Unstructured, overdue Verdict) (Verdict, error) {
	c, _ := findCondition(deployment, string(appsv1.DeploymentProgressing))
	quoted := strings.Split(c.message, `"`)
	if c.reason != reasonDeadline || len(quoted) != 3 || quoted[0] != "ReplicaSet " {
		return overdue, nil
	}
	sets := feed{source: g.wholeObjects(replicaSets(), deployment.GetNamespace()), fields: named(quoted[1])}
	found, _, err := sets.read(ctx)
	if watches.Refused(err) {
		return overdue, nil
	}
	for _, set := range found.objects {
		if digest("ReplicaSet", set.(*unstructured.Unstructured)).serves(deployment) {
			return overdue, nil
		}
	}
	return typed(rolloutVerdict)(deployment), err
}

// judgePartition does not let the pods below a partition stand in for those above it. After a rollback they have the
// wanted revision, and the status counts them as updated.
func (g *group) judgePartition(ctx context.Context, whole *unstructured.Unstructured, counted Verdict) (Verdict, error) {
	set, err := convert[appsv1.StatefulSet](whole)
	if err != nil {
		return counted, err
	}
	due, updated := toUpdate(set), set.Status.UpdatedReplicas
	if due <= 0 || updated >= ptr.Deref(set.Spec.Replicas, 1) {
		return counted, nil
	}
	pods, _, err := g.feeds([]*unstructured.Unstructured{whole})["Pod"].read(ctx)
	if watches.Refused(err) {
		return counted, nil
	}
	for _, pod := range pods.objects {
		if metav1.IsControlledBy(pod, set) && rollout.BelowPartition(set, pod.GetName()) &&
			pod.GetLabels()[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision {
			due++
		}
	}
	if updated < due {
		return progressing("%d of %d replicas updated", updated, due), err
	}
	return counted, err
}
