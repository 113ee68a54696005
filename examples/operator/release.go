package main

import (
	_ "embed"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:embed crd.yaml
var definition []byte

// Release asks for a davit release of its own name and namespace.
type Release struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ReleaseSpec   `json:"spec"`
	Status            ReleaseStatus `json:"status,omitzero"`
}

// ReleaseSpec says what to deploy, and where.
type ReleaseSpec struct {
	// Manifests are YAML documents.
	Manifests string `json:"manifests"`
	// KubeconfigSecret names a Secret beside the Release whose key "kubeconfig" leads to another cluster.
	KubeconfigSecret string `json:"kubeconfigSecret,omitempty"`
}

// ReleaseStatus is the outcome of the last run.
type ReleaseStatus struct {
	// Revision is the last one that was deployed.
	Revision   int                `json:"revision,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ReleaseList is a list of Releases.
type ReleaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Release `json:"items"`
}

func (r *Release) clone() *Release {
	out := *r
	out.ObjectMeta, out.Status.Conditions = *r.DeepCopy(), slices.Clone(r.Status.Conditions)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (r *Release) DeepCopyObject() runtime.Object { return r.clone() }

// DeepCopyObject implements runtime.Object.
func (l *ReleaseList) DeepCopyObject() runtime.Object {
	out := &ReleaseList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]Release, len(l.Items))}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].clone()
	}
	return out
}

func newScheme() *runtime.Scheme {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "fleet.example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &Release{}, &ReleaseList{})
	metav1.AddToGroupVersion(scheme, version)
	_ = corev1.AddToScheme(scheme) // it cannot fail on a scheme that lacks them
	return scheme
}
