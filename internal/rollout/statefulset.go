// Package rollout helps a workload past a rollout that was abandoned.
package rollout

import (
	"context"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/retry"
)

// Unstick deletes the unready pods that a StatefulSet made from a revision other than its target, and returns
// their names. The controller waits for such a pod to become ready before it replaces it, which a broken one
// never does. Unstick first waits until the controller has seen the StatefulSet's current generation.
func Unstick(ctx context.Context, client kubernetes.Interface, namespace, name string) ([]string, error) {
	set, err := observed(ctx, client, namespace, name)
	if err != nil || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return nil, err
	}
	pods := client.CoreV1().Pods(namespace)
	list, err := retry.Get(ctx, func() (*corev1.PodList, error) {
		return pods.List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	})
	if err != nil {
		return nil, err
	}
	var deleted []string
	for _, pod := range list.Items {
		if !stuck(set, &pod) {
			continue
		}
		err := retry.Do(ctx, func() error { return pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))) })
		if err != nil && !retry.Absent(err) && !apierrors.IsConflict(err) {
			return deleted, errors.Wrapf(err, "deleting the stuck pod %s", pod.Name)
		}
		deleted = append(deleted, pod.Name)
	}
	return deleted, nil
}

func observed(ctx context.Context, client kubernetes.Interface, namespace, name string) (set *appsv1.StatefulSet, err error) {
	unseen := errors.Errorf("the controller has not seen the change to StatefulSet %s", name)
	err = retry.While(ctx, func(err error) bool { return errors.Is(err, unseen) || retry.Transient(err) }, func() error {
		set, err = client.AppsV1().StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && set.Status.ObservedGeneration < set.Generation {
			return unseen
		}
		return err
	})
	return set, err
}

func stuck(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	if !metav1.IsControlledBy(pod, set) || pod.DeletionTimestamp != nil || pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision {
		return false
	}
	if BelowPartition(set, pod.Name) {
		return false
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return false
		}
	}
	return true
}

// BelowPartition reports whether a StatefulSet's partition keeps a pod from being updated.
// A partition counts from the first ordinal, which need not be zero.
func BelowPartition(set *appsv1.StatefulSet, pod string) bool {
	update := set.Spec.UpdateStrategy.RollingUpdate
	if update == nil || update.Partition == nil {
		return false
	}
	ordinal, err := strconv.Atoi(strings.TrimPrefix(pod, set.Name+"-"))
	if set.Spec.Ordinals != nil {
		ordinal -= int(set.Spec.Ordinals.Start)
	}
	// A pod before the first ordinal is on its way out, whatever the partition.
	return err != nil || (ordinal >= 0 && ordinal < int(*update.Partition))
}
