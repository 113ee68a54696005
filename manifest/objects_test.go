package manifest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/manifest"
)

func TestObjectsReadAsTheirYAML(t *testing.T) {
	meta := metav1.ObjectMeta{Name: "a"}
	deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)),
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "c"}},
			Volumes:    []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		}},
	}}
	before := deployment.DeepCopy()
	services := &corev1.ServiceList{Items: []corev1.Service{{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}}}
	loose := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": "w", "resourceVersion": "1"}, "sizes": []int{1},
	}}

	got := render(t, manifest.Objects(deployment, services, loose)).Objects()
	assert.Equal(t, contents(parse(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: a}
spec: {replicas: 0, template: {spec: {containers: [{name: c}], volumes: [{name: v, emptyDir: {}}]}}}
---
{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}]}}
---
`+widget+"sizes: [1]")), contents(got))
	assert.Equal(t, before, deployment)
	assert.Equal(t, "1", loose.GetResourceVersion())
}

func TestObjectsThatCannotBeUsed(t *testing.T) {
	type custom struct{ corev1.Pod }
	err := refusal(t, manifest.Objects(nil, (*corev1.Pod)(nil), &custom{}))
	for _, want := range []string{"<object 1>: the object is nil", "<object 2>: the object is nil", "set APIVersion and Kind"} {
		assert.ErrorContains(t, err, want)
	}
}
