package engine

import (
	"encoding/base64"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// normalise fills o from a copy of source, rid of what would make a server-side apply fail, or never settle.
// It returns warnings. Normalising its own output changes nothing, so stored objects take the same path.
func normalise(o *object, source tree, key release.Key) (warnings []string, err error) {
	// A null can mean something in a custom resource. Its schema decides, when the object is written.
	custom := !builtin.Group(o.ref.Group)
	body := maps.Clone(source)
	delete(body, "metadata")
	if !custom {
		delete(body, "status")
	}
	t := body
	switch {
	case custom:
		o.hasNulls = hasNull(body)
	case !is(o.ref, kindCRD):
		t = withoutNulls(body, stringMapsOf(o.ref))
	case hasNull(body): // a CRD can be megabytes, and nothing below changes its spec
		t = withoutNulls(body, nil)
	}
	t["metadata"] = withoutNulls(at(source, "metadata"), []string{"labels", "annotations"})
	t["apiVersion"] = o.resource.GroupVersion().String()
	normaliseMetadata(o, at(t, "metadata"), key)
	if err := readMarks(o, t); err != nil {
		return nil, err
	}
	switch {
	case is(o.ref, kindSecret):
		err = foldStringData(t)
	case is(o.ref, "NetworkPolicy"):
		dropEmptyLists(at(t, "spec"), "ingress", "egress") // the server drops them, so every apply would be a change
	case is(o.ref, "ClusterRole") && t["aggregationRule"] != nil:
		delete(t, "rules") // they are the controller's
	case is(o.ref, kindService):
		warnings = dropRepeats(o, at(t, "spec"), "ports", "port")
	}
	warnings = append(warnings, dropRepeatsInPod(o, podspec.Spec(t))...)
	if err != nil {
		return nil, err
	}
	return warnings, o.set(t)
}

// stringMapsOf names the fields of a built-in kind that map keys to strings.
func stringMapsOf(ref kube.Ref) []string {
	switch ref.Kind {
	case kindConfigMap, kindSecret:
		return []string{"data", "binaryData", "stringData"}
	case "StorageClass", "VolumeAttributesClass":
		return []string{"parameters"}
	case kindService:
		return []string{"selector"}
	}
	return []string{"labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes"}
}

func normaliseMetadata(o *object, metadata tree, key release.Key) {
	for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp",
		"deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"} {
		delete(metadata, field)
	}
	if o.ref.Namespace != "" {
		metadata["namespace"] = o.ref.Namespace
	}
	labels := ensure(metadata, "labels")
	labels[release.LabelName], labels[release.LabelNamespace] = key.Name, key.Namespace
	delete(at(metadata, "annotations"), corev1.LastAppliedConfigAnnotation)
	if len(at(metadata, "annotations")) == 0 {
		delete(metadata, "annotations")
	}
}

func readMarks(o *object, t tree) (err error) {
	annotations := stringMap(t, "metadata", "annotations")
	o.keep = keepMark(annotations) != "" || keepMark(stringMap(t, "metadata", "labels")) != ""
	o.createOnly = annotations[manifest.AnnotationCreateOnly] == "true"
	o.restartOnConfig = annotations[manifest.AnnotationRestartOnConfig] == "true"
	o.recreate = annotations[manifest.AnnotationRecreate]
	o.expires = is(o.ref, kindJob) && at(t, "spec")["ttlSecondsAfterFinished"] != nil
	if o.ignore, err = fields.Parse(annotations[manifest.AnnotationIgnoreFields]); err != nil {
		return Invalid("%s: %v", manifest.AnnotationIgnoreFields, err)
	}
	for _, p := range o.ignore {
		for _, needed := range []fields.Path{fields.Names("apiVersion"), fields.Names("kind"), fields.Names("metadata", "name"),
			fields.Names("metadata", "namespace"), fields.Names("metadata", "labels", release.LabelName),
			fields.Names("metadata", "labels", release.LabelNamespace)} {
			if fields.Within(t, needed, p) {
				return Invalid("%s: %s cannot be ignored, since davit needs %s", manifest.AnnotationIgnoreFields, fields.String(p), fields.String(needed))
			}
		}
	}
	return nil
}

// foldStringData moves stringData into data: the server tracks no ownership of it, so a key that was removed
// from it would stay. Values are checked here because the server's own errors would quote them.
func foldStringData(secret tree) error {
	for _, field := range []string{"data", "stringData"} {
		if secret[field] != nil && at(secret, field) == nil {
			return Invalid("%s is not a mapping of keys to strings", field)
		}
		for _, key := range slices.Sorted(maps.Keys(at(secret, field))) {
			value, ok := at(secret, field)[key].(string)
			if !ok {
				return Invalid("%s.%s is not a string: put it in quotes", field, key)
			}
			if field == "stringData" {
				ensure(secret, "data")[key] = base64.StdEncoding.EncodeToString([]byte(value))
			} else if _, err := base64.StdEncoding.DecodeString(value); err != nil {
				return Invalid("data.%s is not base64: encode it, or move it to stringData", key)
			}
		}
	}
	delete(secret, "stringData")
	if len(at(secret, "data")) == 0 {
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
