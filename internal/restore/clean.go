package restore

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

// annotationBoundForUser is the cluster's mark on a binding that the user did not choose.
const annotationBoundForUser = "pv.kubernetes.io/bound-by-controller"

// clean removes from an object, in place, all that is the server's to say. Its owners go too, to be linked anew.
func clean(obj *unstructured.Unstructured, keepStatus bool) {
	for _, path := range allocated(obj) {
		fields.Set(obj.Object, path, nil)
	}
	metadata := fields.Map(obj.Object, "metadata")
	for _, key := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
		"deletionGracePeriodSeconds", "managedFields", "selfLink", "ownerReferences"} {
		delete(metadata, key)
	}
	for _, key := range []string{"labels", "annotations"} {
		if len(fields.Map(metadata, key)) == 0 {
			delete(metadata, key)
		}
	}
	ref := kube.RefOf(obj)
	if !object.Custom(ref) || !keepStatus {
		delete(obj.Object, "status")
	}
	if object.Is(ref, object.Pod) {
		dropTokenVolume(fields.Map(obj.Object, "spec"))
	}
}

// allocated returns the fields of an object that the cluster filled in and would fill in differently now.
func allocated(obj *unstructured.Unstructured) (paths []fields.Path) {
	ref, spec := kube.RefOf(obj), fields.Map(obj.Object, "spec")
	under := func(parent string, names ...string) {
		for _, name := range names {
			paths = append(paths, fields.Names(append(strings.Fields(parent), name)...))
		}
	}
	const annotations = "metadata annotations"
	switch {
	case object.Is(ref, object.Service):
		return allocatedToService(obj)
	case object.Is(ref, "Deployment", "DaemonSet"):
		under(annotations, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")
	case object.Is(ref, object.Job) && spec["manualSelector"] != true:
		under("spec", "selector")
		for _, labels := range []string{"metadata labels", "spec template metadata labels"} {
			under(labels, "controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")
		}
	case object.Is(ref, object.Claim):
		under(annotations, "pv.kubernetes.io/bind-completed", annotationBoundForUser, "volume.kubernetes.io/selected-node",
			"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner")
		if !chosen(obj).Has("spec.volumeName") || (restoredBefore(obj) && obj.GetAnnotations()[annotationBoundForUser] != "") {
			under("spec", "volumeName")
		}
	case object.Is(ref, object.Volume):
		under(annotations, annotationBoundForUser)
		under("spec claimRef", "uid", "resourceVersion")
	case object.Is(ref, object.Pod):
		under("spec", "priority", "preemptionPolicy", "overhead", "ephemeralContainers")
		if !chosen(obj).Has("spec.nodeName") {
			under("spec", "nodeName")
		}
	case object.Is(ref, object.Secret) && obj.Object["type"] == "kubernetes.io/service-account-token":
		under(annotations, "kubernetes.io/service-account.uid")
		under("metadata labels", "kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since")
		under("data", "token", "ca.crt", "namespace")
	case isRootCA(ref):
		under("", "data")
	case object.Is(ref, "ClusterRole") && obj.Object["aggregationRule"] != nil:
		under("", "rules")
	}
	return paths
}

func allocatedToService(obj *unstructured.Unstructured) (paths []fields.Path) {
	spec, chose := fields.Map(obj.Object, "spec"), chosen(obj)
	groups := [][]string{{"ipFamilies"}, {"healthCheckNodePort"}}
	if spec["clusterIP"] != "None" {
		groups = append(groups, []string{"clusterIP", "clusterIPs"}) // the server wants both or neither
	}
	for _, names := range groups {
		if !slices.ContainsFunc(names, func(name string) bool { return chose.Has("spec." + name) }) {
			for _, name := range names {
				paths = append(paths, fields.Names("spec", name))
			}
		}
	}
	for _, port := range fields.Items(spec, "ports") {
		if !chose.Has(fmt.Sprintf("spec.ports[port=%v,protocol=%v].nodePort", port["port"], port["protocol"])) {
			key := fieldpath.KeyElementByFields("port", port["port"], "protocol", port["protocol"])
			paths = append(paths, slices.Concat(fields.Names("spec", "ports"), fields.Path{key}, fields.Names("nodePort")))
		}
	}
	return paths
}

// chosen returns the fields that somebody other than the cluster has set. What the server allocates has no manager.
func chosen(obj *unstructured.Unstructured) sets.Set[string] {
	paths := sets.New[string]()
	for _, e := range obj.GetManagedFields() {
		if e.Manager != managerCluster && e.Subresource == "" {
			for path := range fields.Owned(&e).All() {
				paths.Insert(fields.String(path))
			}
		}
	}
	return paths
}

// dropTokenVolume removes what admission adds to a pod, under a new name each time.
func dropTokenVolume(spec tree) {
	drop := func(parent tree, key string) {
		all, _ := parent[key].([]any)
		all = slices.DeleteFunc(all, func(item any) bool {
			t, _ := item.(tree)
			return strings.HasPrefix(fields.Text(t, "name"), "kube-api-access-")
		})
		if delete(parent, key); len(all) > 0 {
			parent[key] = all
		}
	}
	drop(spec, "volumes")
	for _, container := range slices.Concat(fields.Items(spec, "initContainers"), fields.Items(spec, "containers")) {
		drop(container, "volumeMounts")
	}
}
