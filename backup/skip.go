package backup

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

const (
	reasonFinished   = "it had finished, and is not run again"
	reasonController = "it is left to its controller"
	managerCluster   = "kube-controller-manager"
)

// skipReason says why a saved object is not for a restore to write, or returns "".
func skipReason(obj *unstructured.Unstructured) string {
	ref, labels, controlled := kube.RefOf(obj), obj.GetLabels(), metav1.GetControllerOf(obj) != nil
	byCluster := func(e fields.Entry) bool { return e.Manager == managerCluster }
	switch {
	case obj.GetDeletionTimestamp() != nil:
		return "it was being deleted"
	case isEvent(ref.GroupKind()):
		return "an event is about the past"
	case finished(obj):
		return reasonFinished
	case controlled && (is(ref, "", kindPod) || is(ref, groupApps, "ReplicaSet", "ControllerRevision") || is(ref, groupBatch, kindJob)),
		controlled && is(ref, "", kindClaim) && metav1.GetControllerOf(obj).Kind == kindPod,
		is(ref, "discovery.k8s.io", "EndpointSlice") && (controlled || strings.HasSuffix(labels["endpointslice.kubernetes.io/managed-by"], ".k8s.io")),
		is(ref, "", "Endpoints") && (labels["endpoints.kubernetes.io/managed-by"] != "" || slices.ContainsFunc(obj.GetManagedFields(), byCluster)),
		is(ref, "coordination.k8s.io", "Lease") && text(obj.Object, "spec", "holderIdentity") != "":
		return reasonController
	case is(ref, "", "Node"), is(ref, "storage.k8s.io", "CSINode", "VolumeAttachment", "CSIStorageCapacity"),
		is(ref, "networking.k8s.io", "IPAddress", "ServiceCIDR"), is(ref, "resource.k8s.io", "ResourceSlice"),
		is(ref, "certificates.k8s.io", "CertificateSigningRequest"),
		is(ref, groupRegistration, kindAPIService) && labels["kube-aggregator.kubernetes.io/automanaged"] != "",
		ref.Namespace == metav1.NamespaceDefault && ref.Name == "kubernetes" && slices.Contains([]string{kindService, "Endpoints", "EndpointSlice"}, ref.Kind),
		ref == kube.Ref{Kind: kindConfigMap, Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}:
		return "it describes the cluster that was saved"
	}
	return ""
}

// finished reports whether an object is a Job or Pod that has run to its end.
func finished(obj *unstructured.Unstructured) bool {
	ref := kube.RefOf(obj)
	if is(ref, "", kindPod) {
		return slices.Contains([]string{"Succeeded", "Failed"}, text(obj.Object, "status", "phase"))
	}
	return is(ref, groupBatch, kindJob) && slices.ContainsFunc(items(obj.Object, "status", "conditions"), func(c tree) bool {
		return (c["type"] == "Complete" || c["type"] == "Failed") && c["status"] == "True"
	})
}

// automatic reports whether the cluster makes an object by itself, so that the saved fields are merged into it.
func automatic(ref kube.Ref) bool {
	switch {
	case is(ref, "", kindAccount):
		return ref.Name == "default"
	case is(ref, "", kindNamespace):
		return slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}, ref.Name)
	}
	return isRootCA(ref)
}

func isRootCA(ref kube.Ref) bool { return is(ref, "", kindConfigMap) && ref.Name == "kube-root-ca.crt" }
