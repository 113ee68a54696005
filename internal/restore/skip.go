package restore

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

const (
	reasonFinished   = "it had finished, and is not run again"
	reasonController = "it is left to its controller"
	managerCluster   = "kube-controller-manager"
)

// SkipReason says why a saved object is not for a restore to write, or returns "".
func SkipReason(obj *unstructured.Unstructured) string {
	ref, labels, controlled := kube.RefOf(obj), obj.GetLabels(), metav1.GetControllerOf(obj) != nil
	byCluster := func(e fields.Entry) bool { return e.Manager == managerCluster }
	switch {
	case obj.GetDeletionTimestamp() != nil:
		return "it was being deleted"
	case object.Is(ref, "Event"):
		return "an event is about the past"
	case finished(obj):
		return reasonFinished
	case controlled && (object.Is(ref, object.Pod) || object.Is(ref, "ReplicaSet", "ControllerRevision") || object.Is(ref, object.Job)),
		controlled && object.Is(ref, object.Claim) && metav1.GetControllerOf(obj).Kind == object.Pod,
		object.Is(ref, "EndpointSlice") && (controlled || strings.HasSuffix(labels["endpointslice.kubernetes.io/managed-by"], ".k8s.io")),
		object.Is(ref, "Endpoints") && (labels["endpoints.kubernetes.io/managed-by"] != "" || slices.ContainsFunc(obj.GetManagedFields(), byCluster)),
		object.Is(ref, "Lease") && fields.Text(obj.Object, "spec", "holderIdentity") != "":
		return reasonController
	case object.Is(ref, "Node"), object.Is(ref, "CSINode", "VolumeAttachment", "CSIStorageCapacity"),
		object.Is(ref, "IPAddress", "ServiceCIDR"), object.Is(ref, "ResourceSlice"),
		object.Is(ref, "CertificateSigningRequest"),
		object.Is(ref, object.APIService) && labels["kube-aggregator.kubernetes.io/automanaged"] != "",
		ref.Namespace == metav1.NamespaceDefault && ref.Name == "kubernetes" && slices.Contains([]string{object.Service, "Endpoints", "EndpointSlice"}, ref.Kind),
		ref == kube.Ref{Kind: object.ConfigMap, Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}:
		return "it describes the cluster that was saved"
	}
	return ""
}

// finished reports whether an object is a Job or Pod that has run to its end.
func finished(obj *unstructured.Unstructured) bool {
	_, ended := object.Ended(obj.Object)
	return ended && object.Is(kube.RefOf(obj), object.Job, object.Pod)
}

// automatic reports whether the cluster makes an object by itself, so that the saved fields are merged into it.
func automatic(ref kube.Ref) bool {
	switch {
	case object.Is(ref, object.Account):
		return ref.Name == "default"
	case object.Is(ref, object.Namespace):
		return slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}, ref.Name)
	}
	return isRootCA(ref)
}

func isRootCA(ref kube.Ref) bool {
	return object.Is(ref, object.ConfigMap) && ref.Name == "kube-root-ca.crt"
}
