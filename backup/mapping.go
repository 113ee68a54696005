package backup

import (
	"cmp"
	"strings"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// mapping maps old namespaces to new ones.
type mapping map[string]string

func (m mapping) namespace(name string) string { return cmp.Or(m[name], name) }

// Ref implements engine.Mapping.
func (m mapping) Ref(ref kube.Ref) kube.Ref {
	if ref.Namespace = m.namespace(ref.Namespace); is(ref, "", kindNamespace) {
		ref.Name = m.namespace(ref.Name)
	}
	return ref
}

// Object implements engine.Mapping. It knows where the built-in kinds name a namespace; a custom resource's own
// references are for a transformer.
func (m mapping) Object(obj tree) (changed bool) {
	if len(m) == 0 {
		return false
	}
	// after maps a namespace that follows a prefix and runs up to a separator, or to the end.
	after := func(t tree, key, prefix, separator string) {
		rest, ok := strings.CutPrefix(text(t, key), prefix)
		name := rest
		if separator != "" {
			name, _, _ = strings.Cut(rest, separator)
		}
		if ok && m.namespace(name) != name {
			t[key], changed = prefix+m[name]+rest[len(name):], true
		}
	}
	set := func(t tree, key string) { after(t, key, "", "") }
	selector := func(t tree) {
		set(at(t, "matchLabels"), labelNamespaceName)
		for _, e := range items(t, "matchExpressions") {
			values, _ := e["values"].([]any)
			for i, v := range values {
				if name, _ := v.(string); e["key"] == labelNamespaceName && m.namespace(name) != name {
					values[i], changed = m[name], true
				}
			}
		}
	}
	labels, annotations := at(obj, "metadata", "labels"), at(obj, "metadata", "annotations")
	set(at(obj, "metadata"), "namespace")
	set(labels, release.LabelNamespace)
	set(annotations, "meta.helm.sh/release-namespace")
	after(annotations, "cert-manager.io/inject-ca-from", "", "/")
	after(annotations, "cert-manager.io/inject-ca-from-secret", "", "/")

	group, _, _ := strings.Cut(text(obj, "apiVersion"), "/")
	switch group + " " + text(obj, "kind") {
	case "v1 Namespace":
		set(at(obj, "metadata"), "name")
		set(labels, labelNamespaceName)
	case "v1 PersistentVolume":
		set(at(obj, "spec", "claimRef"), "namespace")
	case "rbac.authorization.k8s.io RoleBinding", "rbac.authorization.k8s.io ClusterRoleBinding":
		for _, subject := range items(obj, "subjects") {
			set(subject, "namespace")
			after(subject, "name", "system:serviceaccount:", ":")
			after(subject, "name", "system:serviceaccounts:", "")
		}
	case "admissionregistration.k8s.io ValidatingWebhookConfiguration", "admissionregistration.k8s.io MutatingWebhookConfiguration":
		for _, webhook := range items(obj, "webhooks") {
			set(at(webhook, "clientConfig", "service"), "namespace")
			selector(at(webhook, "namespaceSelector"))
		}
	case "admissionregistration.k8s.io ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io MutatingAdmissionPolicyBinding":
		set(at(obj, "spec", "paramRef"), "namespace")
		selector(at(obj, "spec", "matchResources", "namespaceSelector"))
	case "apiextensions.k8s.io CustomResourceDefinition":
		set(at(obj, "spec", "conversion", "webhook", "clientConfig", "service"), "namespace")
	case "apiregistration.k8s.io APIService":
		set(at(obj, "spec", "service"), "namespace")
	case "networking.k8s.io NetworkPolicy":
		for direction, peers := range map[string]string{"ingress": "from", "egress": "to"} {
			for _, rule := range items(obj, "spec", direction) {
				for _, peer := range items(rule, peers) {
					selector(at(peer, "namespaceSelector"))
				}
			}
		}
	}
	return changed
}

const labelNamespaceName = "kubernetes.io/metadata.name"
