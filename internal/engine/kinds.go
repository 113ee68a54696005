package engine

import (
	"slices"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/kube"
)

// Tier is an object's place in the order of applying. The objects of a tier go in parallel.
type Tier int

// The tiers, in order.
const (
	TierDefinitions Tier = iota // Namespaces and CRDs
	TierAccounts                // accounts, Roles, quotas and classes
	TierConfig                  // bindings, configuration, claims and Services
	TierWorkloads               // workloads and the other built-in kinds
	TierCustom                  // custom resources
	TierWebhooks                // admission and API services
	TierCount
)

// The built-in kinds that the engine treats specially.
const (
	kindNamespace   = "Namespace"
	kindCRD         = "CustomResourceDefinition"
	kindClaim       = "PersistentVolumeClaim"
	kindVolume      = "PersistentVolume"
	kindSecret      = "Secret"
	kindConfigMap   = "ConfigMap"
	kindService     = "Service"
	kindAccount     = "ServiceAccount"
	kindPod         = "Pod"
	kindJob         = "Job"
	kindStatefulSet = "StatefulSet"
	kindAutoscaler  = "HorizontalPodAutoscaler"
	kindAPIService  = "APIService"
	groupRBAC       = "rbac.authorization.k8s.io"
	groupExtensions = "apiextensions.k8s.io"
)

// is reports whether ref is of one of the given built-in kinds.
func is(ref kube.Ref, kinds ...string) bool {
	return slices.Contains(kinds, ref.Kind) && builtin.Group(ref.Group)
}

// TierOf returns the tier of an object.
func TierOf(ref kube.Ref) Tier {
	if !builtin.Group(ref.Group) {
		return TierCustom
	}
	if ref.Group == "admissionregistration.k8s.io" {
		return TierWebhooks
	}
	switch ref.Kind {
	case kindNamespace, kindCRD:
		return TierDefinitions
	case kindAccount, "Role", "ClusterRole", "ResourceQuota", "LimitRange",
		"PriorityClass", "StorageClass", "IngressClass", "RuntimeClass", "VolumeAttributesClass", "DeviceClass":
		return TierAccounts
	case "RoleBinding", "ClusterRoleBinding", kindConfigMap, kindSecret, kindClaim, kindVolume, kindService:
		return TierConfig
	case kindAPIService:
		return TierWebhooks
	}
	return TierWorkloads
}

func isWebhookConfig(ref kube.Ref) bool {
	return is(ref, "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
}

func isBinding(ref kube.Ref) bool { return is(ref, "RoleBinding", "ClusterRoleBinding") }

// rolls reports whether a change to the object's pod template replaces its pods.
func rolls(ref kube.Ref) bool { return is(ref, "Deployment", kindStatefulSet, "DaemonSet") }

// dataKinds are kept unless the caller allows data loss.
func dataKinds() []string { return []string{kindCRD, kindNamespace, kindVolume, kindClaim} }

func bearsData(kind string) bool { return slices.Contains(dataKinds(), kind) }

func namespaceRef(name string) kube.Ref { return kube.Ref{Kind: kindNamespace, Name: name} }
