// Package podspec finds the pod inside an unstructured built-in object. Nothing is copied.
package podspec

import (
	"strings"

	"github.com/davit/davit/internal/fields"
)

// Template returns the pod template of a built-in workload, Job, CronJob or PodTemplate, or the Pod itself.
// It returns nil for anything else.
func Template(obj map[string]any) map[string]any {
	kind, _ := obj["kind"].(string)
	apiVersion, _ := obj["apiVersion"].(string)
	group, _, found := strings.Cut(apiVersion, "/")
	if !found {
		group = ""
	}
	switch group + "/" + kind {
	case "/Pod":
		return obj
	case "/PodTemplate":
		return fields.Map(obj, "template")
	case "/ReplicationController", "apps/Deployment", "apps/StatefulSet", "apps/DaemonSet", "apps/ReplicaSet", "batch/Job":
		return fields.Map(obj, "spec", "template")
	case "batch/CronJob":
		return fields.Map(obj, "spec", "jobTemplate", "spec", "template")
	}
	return nil
}

// Spec returns the pod spec in obj's Template, or nil.
func Spec(obj map[string]any) map[string]any { return fields.Map(Template(obj), "spec") }

// Containers returns a pod spec's init containers, then its ordinary ones.
func Containers(spec map[string]any) []map[string]any {
	var all []map[string]any
	for _, field := range []string{"initContainers", "containers"} {
		list, _ := spec[field].([]any)
		for _, item := range list {
			if container, ok := item.(map[string]any); ok {
				all = append(all, container)
			}
		}
	}
	return all
}

// Secrets returns the names of the Secrets that a pod spec refers to, each with whether a container cannot start without it.
func Secrets(spec map[string]any) map[string]bool {
	required := map[string]bool{}
	add := func(ref map[string]any, key string, needed bool) {
		if name := fields.Text(ref, key); name != "" {
			required[name] = required[name] || (needed && ref["optional"] != true)
		}
	}
	for _, ref := range fields.Items(spec, "imagePullSecrets") {
		add(ref, "name", false)
	}
	for _, volume := range fields.Items(spec, "volumes") {
		for kind := range volume { // each kind of volume has its own field
			add(fields.Map(volume, kind), "secretName", true)
			add(fields.Map(volume, kind, "secretRef"), "name", true)
			add(fields.Map(volume, kind, "nodePublishSecretRef"), "name", true)
		}
		for _, source := range fields.Items(volume, "projected", "sources") {
			add(fields.Map(source, "secret"), "name", true)
		}
	}
	for _, c := range append(Containers(spec), fields.Items(spec, "ephemeralContainers")...) {
		for _, env := range fields.Items(c, "env") {
			add(fields.Map(env, "valueFrom", "secretKeyRef"), "name", true)
		}
		for _, from := range fields.Items(c, "envFrom") {
			add(fields.Map(from, "secretRef"), "name", true)
		}
	}
	return required
}
