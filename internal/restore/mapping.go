package restore

import (
	"cmp"
	"strings"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// mapping maps old namespaces to new ones.
type mapping map[string]string

func (m mapping) namespace(name string) string { return cmp.Or(m[name], name) }

func (m mapping) key(key release.Key) release.Key {
	return release.Key{Namespace: m.namespace(key.Namespace), Name: key.Name}
}

func (m mapping) ref(ref kube.Ref) kube.Ref {
	if ref.Namespace = m.namespace(ref.Namespace); object.Is(ref, object.Namespace) {
		ref.Name = m.namespace(ref.Name)
	}
	return ref
}

// object changes an object in place, and reports whether it did. It knows where the built-in kinds name a namespace;
// a custom resource's own references are for a transformer.
func (m mapping) object(obj tree) (changed bool) {
	if len(m) == 0 {
		return false
	}
	// after maps a namespace that follows a prefix and runs up to a separator, or to the end.
	after := func(t tree, key, prefix, separator string) {
		rest, ok := strings.CutPrefix(fields.Text(t, key), prefix)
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
		set(fields.Map(t, "matchLabels"), labelNamespaceName)
		for _, e := range fields.Items(t, "matchExpressions") {
			values, _ := e["values"].([]any)
			for i, v := range values {
				if name, _ := v.(string); e["key"] == labelNamespaceName && m.namespace(name) != name {
					values[i], changed = m[name], true
				}
			}
		}
	}
	labels, annotations := fields.Map(obj, "metadata", "labels"), fields.Map(obj, "metadata", "annotations")
	set(fields.Map(obj, "metadata"), "namespace")
	set(labels, release.LabelNamespace)
	set(annotations, "meta.helm.sh/release-namespace")
	after(annotations, "cert-manager.io/inject-ca-from", "", "/")
	after(annotations, "cert-manager.io/inject-ca-from-secret", "", "/")

	group, _, _ := strings.Cut(fields.Text(obj, "apiVersion"), "/")
	switch group + " " + fields.Text(obj, "kind") {
	case "v1 Namespace":
		set(fields.Map(obj, "metadata"), "name")
		set(labels, labelNamespaceName)
	case "v1 PersistentVolume":
		set(fields.Map(obj, "spec", "claimRef"), "namespace")
	case "rbac.authorization.k8s.io RoleBinding", "rbac.authorization.k8s.io ClusterRoleBinding":
		for _, subject := range fields.Items(obj, "subjects") {
			set(subject, "namespace")
			after(subject, "name", "system:serviceaccount:", ":")
			after(subject, "name", "system:serviceaccounts:", "")
		}
	case "admissionregistration.k8s.io ValidatingWebhookConfiguration", "admissionregistration.k8s.io MutatingWebhookConfiguration":
		for _, webhook := range fields.Items(obj, "webhooks") {
			set(fields.Map(webhook, "clientConfig", "service"), "namespace")
			selector(fields.Map(webhook, "namespaceSelector"))
		}
	case "admissionregistration.k8s.io ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io MutatingAdmissionPolicyBinding":
		set(fields.Map(obj, "spec", "paramRef"), "namespace")
		selector(fields.Map(obj, "spec", "matchResources", "namespaceSelector"))
	case "apiextensions.k8s.io CustomResourceDefinition":
		set(fields.Map(obj, "spec", "conversion", "webhook", "clientConfig", "service"), "namespace")
	case "apiregistration.k8s.io APIService":
		set(fields.Map(obj, "spec", "service"), "namespace")
	case "networking.k8s.io NetworkPolicy":
		for direction, peers := range map[string]string{"ingress": "from", "egress": "to"} {
			for _, rule := range fields.Items(obj, "spec", direction) {
				for _, peer := range fields.Items(rule, peers) {
					selector(fields.Map(peer, "namespaceSelector"))
				}
			}
		}
	}
	return changed
}

const labelNamespaceName = "kubernetes.io/metadata.name"
