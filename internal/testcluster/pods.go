package testcluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// recheck is how often a pod looks for a claim or configuration that it lacks.
const recheck = 250 * time.Millisecond

func (k *kubelet) syncPod(ctx context.Context, pod *corev1.Pod, again func(time.Duration)) error {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	switch {
	case pod.Spec.NodeName != "" && pod.Spec.NodeName != NodeName:
		return nil
	case pod.DeletionTimestamp != nil:
		return k.finishDeletion(ctx, pod)
	case ended(pod) || len(pod.Spec.SchedulingGates) > 0:
		return nil
	}
	claims, missing, err := k.useClaims(ctx, pod)
	if err != nil {
		return err
	}
	sim := simulation{pod: pod, aliases: &k.aliases, age: time.Since(pod.CreationTimestamp.Time), again: again}
	var status corev1.PodStatus
	switch {
	case missing != "" && pod.Spec.NodeName == "":
		again(recheck)
		status = sim.unschedulable(fmt.Sprintf("persistentvolumeclaim %q not found", missing))
	case claims > 0 && pod.Spec.NodeName == "":
		// A claim is protected from deletion only by bound pods. Other pods stay unbound, which saves two writes each.
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: NodeName},
		}, metav1.CreateOptions{})
	default:
		sim.missingConfig = func(c *corev1.Container) string { return k.missingConfig(ctx, pod.Namespace, c) }
		status = sim.status()
	}
	if equality.Semantic.DeepEqual(status, pod.Status) {
		return nil
	}
	pod = pod.DeepCopy()
	pod.Status = status
	// Events go first, so that whoever sees the status finds them.
	k.warn(ctx, pod)
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func (k *kubelet) finishDeletion(ctx context.Context, pod *corev1.Pod) error {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	if len(pod.Finalizers) > 0 && !ended(pod) {
		// The Job controller holds a pod until it has ended.
		pod = pod.DeepCopy()
		pod.Status.Phase = corev1.PodFailed
		_, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	}
	if grace := pod.DeletionGracePeriodSeconds; grace == nil || *grace == 0 {
		return nil
	}
	return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
}

// missingConfig returns the kubelet's message for the first ConfigMap or Secret that c requires and cannot have.
func (k *kubelet) missingConfig(ctx context.Context, namespace string, c *corev1.Container) (message string) {
	need := func(kind, name string, optional *bool) {
		if message != "" || optional != nil && *optional {
			return
		}
		err := k.client.CoreV1().RESTClient().Get().Namespace(namespace).Resource(kind + "s").Name(name).Do(ctx).Error()
		if apierrors.IsNotFound(err) {
			message = fmt.Sprintf("%s %q not found", kind, name)
		} else if err != nil {
			message = err.Error()
		}
	}
	for _, from := range c.EnvFrom {
		if r := from.ConfigMapRef; r != nil {
			need("configmap", r.Name, r.Optional)
		}
		if r := from.SecretRef; r != nil {
			need("secret", r.Name, r.Optional)
		}
	}
	for _, env := range c.Env {
		if env.ValueFrom == nil {
			continue
		}
		if r := env.ValueFrom.ConfigMapKeyRef; r != nil {
			need("configmap", r.Name, r.Optional)
		}
		if r := env.ValueFrom.SecretKeyRef; r != nil {
			need("secret", r.Name, r.Optional)
		}
	}
	return message
}

// warn records one warning event for each container and reason for which it is stuck.
func (k *kubelet) warn(ctx context.Context, pod *corev1.Pod) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		var reason, message string
		switch w := c.State.Waiting; {
		case c.State.Running != nil && !c.Ready && k.aliases.behaviour(pod, c.Image) == ImageHeld && probed(pod, c.Name):
			reason, message = "Unhealthy", "Readiness probe failed: "
		case w == nil || w.Message == "":
			continue
		case w.Reason == "CrashLoopBackOff":
			reason, message = "BackOff", "Back-off restarting failed container "+c.Name+" in pod "+fullName(pod)
		case w.Reason == "ErrImagePull", w.Reason == "ImagePullBackOff":
			reason, message = "Failed", fmt.Sprintf("Failed to pull image %q: not found", c.Image)
		case w.Reason == "InvalidImageName":
			k.record(ctx, pod, c.Name, "InspectFailed", w.Message)
			reason, message = "Failed", "Error: "+w.Reason
		default:
			reason, message = "Failed", "Error: "+w.Message
		}
		k.record(ctx, pod, c.Name, reason, message)
	}
}

func probed(pod *corev1.Pod, container string) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == container && c.ReadinessProbe != nil })
}

func (k *kubelet) record(ctx context.Context, pod *corev1.Pod, container, reason, message string) {
	// The name repeats, so a second attempt is refused; and a real kubelet drops events too.
	_, _ = k.client.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s.%s.%s", pod.UID, container, strings.ToLower(reason))},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
			FieldPath: "spec.containers{" + container + "}",
		},
		Type: corev1.EventTypeWarning, Reason: reason, Message: message, Count: 1,
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Source: corev1.EventSource{Component: "kubelet"},
	}, metav1.CreateOptions{})
}
