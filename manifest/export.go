package manifest

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fields"
)

// dropServerFields removes what a server wrote into obj, so that the output of kubectl get can be installed.
func dropServerFields(obj *unstructured.Unstructured) {
	metadata := fields.Map(obj.Object, "metadata")
	exported := metadata["uid"] != nil && metadata["uid"] != ""
	deleteKeys(metadata, "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
		"deletionGracePeriodSeconds", "managedFields", "selfLink")
	deleteFrom(metadata, "annotations", "kubectl.kubernetes.io/last-applied-configuration")
	// A custom resource without a status subresource may be given its status by its author.
	if exported || builtInType(obj) != nil || obj.GetKind() == "CustomResourceDefinition" {
		delete(obj.Object, "status")
	}
	if !exported {
		return
	}
	// An owner's UID is stale anywhere else, and would get the object garbage-collected at once.
	delete(metadata, "ownerReferences")
	spec := fields.Map(obj.Object, "spec")
	switch obj.GetAPIVersion() + " " + obj.GetKind() {
	case "apps/v1 Deployment", "apps/v1 DaemonSet":
		deleteFrom(metadata, "annotations", "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")
	case "v1 Service":
		if spec["clusterIP"] != "None" {
			deleteKeys(spec, "clusterIP", "clusterIPs")
		}
	case "v1 PersistentVolumeClaim":
		deleteFrom(metadata, "annotations", "pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller")
	case "v1 PersistentVolume":
		deleteKeys(fields.Map(spec, "claimRef"), "uid", "resourceVersion")
	case "batch/v1 Job":
		if spec["manualSelector"] != true {
			delete(spec, "selector")
			for _, m := range []map[string]any{metadata, fields.Map(spec, "template", "metadata")} {
				deleteFrom(m, "labels", "controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")
			}
		}
	}
}

func deleteKeys(m map[string]any, keys ...string) {
	for _, key := range keys {
		delete(m, key)
	}
}

// deleteFrom deletes keys from the mapping parent[field], and the mapping itself if that empties it.
func deleteFrom(parent map[string]any, field string, keys ...string) {
	if m := fields.Map(parent, field); len(m) > 0 {
		if deleteKeys(m, keys...); len(m) == 0 {
			delete(parent, field)
		}
	}
}
