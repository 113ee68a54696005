package backup

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// The built-in groups and kinds that are treated specially in several places.
const (
	groupApps         = "apps"
	groupBatch        = "batch"
	groupExtensions   = "apiextensions.k8s.io"
	groupRegistration = "apiregistration.k8s.io"

	kindAccount    = "ServiceAccount"
	kindAPIService = "APIService"
	kindClaim      = "PersistentVolumeClaim"
	kindConfigMap  = "ConfigMap"
	kindCRD        = "CustomResourceDefinition"
	kindJob        = "Job"
	kindNamespace  = "Namespace"
	kindPod        = "Pod"
	kindSecret     = "Secret"
	kindService    = "Service"
	kindVolume     = "PersistentVolume"
)

// tree is an object, or part of one, as JSON decodes it.
type tree = map[string]any

func at(t tree, path ...string) tree      { return engine.At(t, path...) }
func text(t tree, path ...string) string  { return engine.Text(t, path...) }
func items(t tree, path ...string) []tree { return engine.Items(t, path...) }

func is(ref kube.Ref, group string, kinds ...string) bool {
	return ref.Group == group && slices.Contains(kinds, ref.Kind)
}

func isEvent(gk schema.GroupKind) bool {
	return gk.Kind == "Event" && (gk.Group == "" || gk.Group == "events.k8s.io")
}

func namespaceRef(name string) kube.Ref { return kube.Ref{Kind: kindNamespace, Name: name} }

func namespaces() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
}

// groupOf returns what an object shares with all that one list covers.
func groupOf(ref kube.Ref) kube.Ref {
	ref.Name = ""
	return ref
}

// holderOf returns the release whose labels are on an object.
func holderOf(obj metav1.Object) (key release.Key, held bool) {
	labels := obj.GetLabels()
	key.Name, held = labels[release.LabelName]
	key.Namespace = cmp.Or(labels[release.LabelNamespace], obj.GetNamespace())
	return key, held
}

func volumeRef(name string) kube.Ref { return kube.Ref{Kind: kindVolume, Name: name} }
