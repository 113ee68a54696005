package testcluster

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Images has what one test says that images do.
type Images struct {
	kubelet   *kubelet
	namespace string
	// as maps an image to the one of this package that it behaves as. The mutex of aliases guards it.
	as map[string]string
}

// aliases are the Images of the tests that are running.
type aliases struct {
	mu    sync.Mutex
	tests []*Images
}

// Images returns settings that hold until the test ends: in its namespace, and in those that have no Images of their own.
func (c *Cluster) Images(t testing.TB, namespace string) *Images {
	images, all := &Images{kubelet: c.kubelet, namespace: namespace, as: map[string]string{}}, &c.kubelet.aliases
	all.mu.Lock()
	defer all.mu.Unlock()
	all.tests = append(all.tests, images)
	t.Cleanup(func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		clear(images.as)
	})
	return images
}

// Set makes an image, or all tags of a repository, behave as one of this package's.
func (i *Images) Set(image, as string) {
	i.kubelet.aliases.mu.Lock()
	i.as[image] = as
	i.kubelet.aliases.mu.Unlock()
	for _, key := range i.kubelet.pods.ListKeys() {
		i.kubelet.queue.Add(task{"pods", key})
	}
}

// behaviour returns the image of this package that one of a pod's stands for, or else its repository.
func (a *aliases) behaviour(pod *corev1.Pod, image string) string {
	if override := pod.Annotations[AnnotationBehave]; override != "" {
		return repository(override)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	tests := a.tests
	if own := slices.IndexFunc(tests, func(i *Images) bool { return i.namespace == pod.Namespace }); own >= 0 {
		tests = tests[own : own+1]
	}
	tagged, _, _ := strings.Cut(image, "@")
	for _, i := range slices.Backward(tests) {
		if as := cmp.Or(i.as[image], i.as[tagged], i.as[repository(image)]); as != "" {
			return as
		}
	}
	return repository(image)
}

// repository returns an image without its tag and digest.
func repository(image string) string {
	image, _, _ = strings.Cut(image, "@")
	if colon := strings.LastIndexByte(image, ':'); colon > strings.LastIndexByte(image, '/') {
		return image[:colon]
	}
	return image
}
