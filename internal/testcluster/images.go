package testcluster

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The images that choose what a container does. Any tag may be added, so ImageSlow+":v2" is slow too.
// Package kubelettest has the program that each stands for, and compares the two on a real kubelet. A container that
// runs without being ready stands for one with a readiness probe, whether or not the pod has that.
const (
	// ImageReady is ready at once, or exits with 0 if the pod's restart policy is Never or OnFailure.
	// So does every image that is not listed here.
	ImageReady = "sim.test/ready"
	// ImageSlow is ImageReady one to two seconds after the pod was created.
	ImageSlow = "sim.test/slow"
	// ImageHeld runs, and neither becomes ready nor ends.
	ImageHeld = "sim.test/held"
	// ImageCrashLoop is in CrashLoopBackOff after three restarts, or fails if the restart policy is Never.
	ImageCrashLoop = "sim.test/crash-loop"
	// ImageExits runs for one to two seconds and exits with 0. Until then it is ready, unless it has a readiness probe.
	// It is restarted at once the first time, and later after a back-off that starts at ten seconds.
	ImageExits = "sim.test/exits"
	// ImageOOM is ImageExits, but is killed for its memory.
	ImageOOM = "sim.test/oom"
	// ImageCrashOnce is ImageExits with the exit code 1, and keeps running once it has been restarted.
	ImageCrashOnce = "sim.test/crash-once"
	// ImagePullFailure is in ErrImagePull for up to two seconds, then in ImagePullBackOff.
	ImagePullFailure = "sim.test/pull-failure"
	// ImageInvalid is in InvalidImageName.
	ImageInvalid = "sim.test/INVALID"
	// ImageFail exits with 1 and fails its pod, or crash-loops unless the restart policy is Never.
	// A Job fails at once with it if its backoffLimit is 0.
	ImageFail = "sim.test/fail"
	// ImageNeedsConfig is in CreateContainerConfigError while a ConfigMap or Secret that its env or envFrom
	// requires is missing, and is ImageReady otherwise. Other images do not mind.
	ImageNeedsConfig = "sim.test/needs-config"
)

const (
	// AnnotationBehave on a pod names the image that all its containers behave as, whatever their own.
	AnnotationBehave = "sim.test/behave"
	// NodeName is the name of the cluster's one node.
	NodeName = "simulated"
	// CrashLog is the last log line of a container that crashed or failed.
	CrashLog = "fatal: simulated crash"
)

// Behave makes the namespace's pods that match the label selector behave as the given image from now on: with
// ImageReady a held or crashing pod recovers or finishes, and with ImageFail it fails. It waits for a pod to match.
func (c *Cluster) Behave(t testing.TB, namespace, selector, image string) {
	t.Helper()
	pods := c.Typed.CoreV1().Pods(namespace)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, AnnotationBehave, image)
	Eventually(t, "a pod that matches "+selector, func() bool {
		list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		check(t, err)
		patched := false
		for _, pod := range list.Items {
			_, err := pods.Patch(t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			check(t, ignoreNotFound(err))
			patched = patched || err == nil
		}
		return patched
	})
}
