package object

import (
	"encoding/base64"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// normalise fills o from a copy of source, rid of what would make a server-side apply fail, or never settle.
// It returns warnings. Normalising its own output changes nothing, so stored objects take the same path.
func normalise(o *Object, source tree, key release.Key) (warnings []string, err error) {
	// A null can mean something in a custom resource. Its schema decides, when the object is written.
	custom := Custom(o.Ref)
	body := maps.Clone(source)
	delete(body, "metadata")
	if !custom {
		delete(body, "status")
	}
	t := body
	switch {
	case custom:
		o.HasNulls = hasNull(body)
	case !Is(o.Ref, CRD):
		t = withoutNulls(body, stringMapsOf(o.Ref))
	case hasNull(body): // a CRD can be megabytes, and nothing below changes its spec
		t = withoutNulls(body, nil)
	}
	t["metadata"] = withoutNulls(fields.Map(source, "metadata"), []string{"labels", "annotations"})
	t["apiVersion"] = o.Resource.GroupVersion().String()
	normaliseMetadata(o, fields.Map(t, "metadata"), key)
	if err := readMarks(o, t); err != nil {
		return nil, err
	}
	switch {
	case Is(o.Ref, Secret):
		err = foldStringData(t)
	case Is(o.Ref, "NetworkPolicy"):
		dropEmptyLists(fields.Map(t, "spec"), "ingress", "egress") // the server drops them, so every apply would be a change
	case Is(o.Ref, "ClusterRole") && t["aggregationRule"] != nil:
		delete(t, "rules") // they are the controller's
	case Is(o.Ref, Service):
		warnings = dropRepeats(o, fields.Map(t, "spec"), "ports", "port")
	}
	warnings = append(warnings, dropRepeatsInPod(o, podspec.Spec(t))...)
	if err != nil {
		return nil, err
	}
	return warnings, o.set(t)
}

// Home returns the release's own namespace as an object that no manifest holds.
func Home(key release.Key) (*Object, error) {
	o := &Object{Ref: NamespaceRef(key.Namespace), Home: true}
	o.Resource = kube.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("namespaces"), Kind: Namespace}
	_, err := normalise(o, tree{"kind": Namespace, "metadata": tree{"name": key.Namespace}}, key)
	return o, err
}

func normaliseMetadata(o *Object, metadata tree, key release.Key) {
	for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp",
		"deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"} {
		delete(metadata, field)
	}
	if o.Ref.Namespace != "" {
		metadata["namespace"] = o.Ref.Namespace
	}
	labels := fields.Ensure(metadata, "labels")
	labels[release.LabelName], labels[release.LabelNamespace] = key.Name, key.Namespace
	delete(fields.Map(metadata, "annotations"), corev1.LastAppliedConfigAnnotation)
	if len(fields.Map(metadata, "annotations")) == 0 {
		delete(metadata, "annotations")
	}
}

// foldStringData moves stringData into data: the server tracks no ownership of it, so a key that was removed
// from it would stay. Values are checked here because the server's own errors would quote them.
func foldStringData(secret tree) error {
	for _, field := range []string{"data", "stringData"} {
		if secret[field] != nil && fields.Map(secret, field) == nil {
			return errs.Invalid("%s is not a mapping of keys to strings", field)
		}
		for _, key := range slices.Sorted(maps.Keys(fields.Map(secret, field))) {
			value, ok := fields.Map(secret, field)[key].(string)
			if !ok {
				return errs.Invalid("%s.%s is not a string: put it in quotes", field, key)
			}
			if field == "stringData" {
				fields.Ensure(secret, "data")[key] = base64.StdEncoding.EncodeToString([]byte(value))
			} else if _, err := base64.StdEncoding.DecodeString(value); err != nil {
				return errs.Invalid("data.%s is not base64: encode it, or move it to stringData", key)
			}
		}
	}
	delete(secret, "stringData")
	if len(fields.Map(secret, "data")) == 0 {
		delete(secret, "data")
	}
	return nil
}

func dropEmptyLists(t tree, keys ...string) {
	for _, key := range keys {
		if l, ok := t[key].([]any); ok && len(l) == 0 {
			delete(t, key)
		}
	}
}
