package engine

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// This file holds what backups and migrations share with the engine, and with each other.

// At returns the map at path, or nil.
func At(t map[string]any, path ...string) map[string]any { return at(t, path...) }

// Text returns the string at path, or "".
func Text(t map[string]any, path ...string) string { return text(t, path...) }

// Items returns the maps in the list at path.
func Items(t map[string]any, path ...string) []map[string]any { return items(t, path...) }

// BuiltIn reports whether an API group is Kubernetes' own.
func BuiltIn(group string) bool { return builtin.Group(group) }

// Classify marks the server's refusal of an object as bad input.
func Classify(err error) error { return classify(err) }

// KeepMark returns the annotation or label that forbids an object's deletion, or "".
func KeepMark(obj metav1.Object) string {
	if mark := keepMark(obj.GetAnnotations()); mark != "" {
		return mark
	}
	return keepMark(obj.GetLabels())
}

// CRDs returns the resource of the CustomResourceDefinitions.
func CRDs() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: groupExtensions, Version: "v1", Resource: "customresourcedefinitions"}
}

// Stored returns, in its preferred version, each kind whose objects can be listed and made again.
func Stored(apis *kube.APIs) (all []kube.Resource) {
	seen := map[schema.GroupKind]bool{{Group: "events.k8s.io", Kind: "Event"}: true} // the core Events by another name
	for _, r := range apis.Resources {
		if !seen[r.GroupKind()] && slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "create") {
			seen[r.GroupKind()], all = true, append(all, r)
		}
	}
	return all
}

// StoredButDown returns the APIs that do not answer and may store objects, as those for metrics do not.
func StoredButDown(apis *kube.APIs) []schema.GroupVersion {
	return slices.DeleteFunc(slices.Clone(apis.Unavailable), func(gv schema.GroupVersion) bool {
		return strings.HasSuffix("."+gv.Group, ".metrics.k8s.io")
	})
}

// AsStored returns a kind in the version that can be read while its conversion webhook is down, and whether it
// has an API server of its own, whose resource versions are not the cluster's.
func (e *Engine) AsStored(ctx context.Context, resource kube.Resource) (stored kube.Resource, aggregated bool) {
	if builtin.Group(resource.Group) {
		return resource, false
	}
	crd, err := Call(ctx, e, func() (*unstructured.Unstructured, error) {
		return e.cluster.Dynamic().Resource(CRDs()).Get(ctx, resource.GroupResource().String(), metav1.GetOptions{})
	})
	if err != nil { // a caller who may not read it gets the version that it asked for
		return resource, apierrors.IsNotFound(err)
	}
	for _, v := range items(crd.Object, "spec", "versions") {
		if v["storage"] == true && v["served"] == true {
			resource.Version = text(v, "name")
		}
	}
	return resource, false
}

// ReachRecords gives up soon if the records are in a cluster that has never answered.
func (e *Engine) ReachRecords(ctx context.Context) error {
	return e.reading(ctx, func(context.Context) error { return nil })
}

// HoldsBackup reports whether a backup's head may be among its namespace's Secrets or ConfigMaps, whatever drivers
// were wrapped around those.
func (e *Engine) HoldsBackup(ctx context.Context, key release.Key) bool {
	for _, driver := range e.recordPlaces()[1:] {
		// Who may not list them cannot have stored it there, but any other failure leaves it open.
		if names, err := record.Names(ctx, driver, record.KindBackup, key.Namespace); slices.Contains(names, key.Name) || (err != nil && !apierrors.IsForbidden(err)) {
			return true
		}
	}
	return false
}

// EachMeta pages through the metadata of a kind's objects in a namespace, or in all.
func (e *Engine) EachMeta(ctx context.Context, resource kube.Resource, namespace string, visit func(*metav1.PartialObjectMetadata)) error {
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := Call(ctx, e, func() (*metav1.PartialObjectMetadataList, error) {
			return e.cluster.Metadata().Resource(resource.GroupVersionResource).Namespace(namespace).List(ctx, options)
		})
		if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return nil
		}
	}
}

// EditMeta reads an object's metadata and patches in the fields that edit returns, starting again if someone else
// gets in between. It returns the metadata as it is afterwards, and whether it wrote.
func (e *Engine) EditMeta(ctx context.Context, resource kube.Resource, ref kube.Ref,
	edit func(*metav1.PartialObjectMetadata) map[string]any,
) (live *metav1.PartialObjectMetadata, wrote bool, err error) {
	client := e.cluster.Metadata().Resource(resource.GroupVersionResource).Namespace(ref.Namespace)
	err = retry.While(ctx, apierrors.IsConflict, func() (err error) {
		if live, err = Call(ctx, e, func() (*meta, error) { return client.Get(ctx, ref.Name, metav1.GetOptions{}) }); err != nil {
			return err
		}
		changes := edit(live)
		if changes == nil {
			return nil
		}
		changes["resourceVersion"] = live.ResourceVersion
		body, err := json.Marshal(tree{"metadata": changes})
		if err != nil {
			return err
		}
		live, err = Call(ctx, e, func() (*meta, error) {
			return client.Patch(ctx, ref.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: ManagerRestore})
		})
		wrote = err == nil
		return err
	})
	return live, wrote, err
}

// AddOwners is an edit for EditMeta that adds the owners which an object lacks. An object has one controller at
// most, so one that has found another keeps that.
func AddOwners(owners []metav1.OwnerReference) func(*metav1.PartialObjectMetadata) map[string]any {
	return func(live *meta) tree {
		all := slices.Clone(live.OwnerReferences)
		for _, owner := range owners {
			rival := owner.Controller != nil && *owner.Controller && metav1.GetControllerOfNoCopy(live) != nil
			if !rival && !slices.ContainsFunc(all, func(o metav1.OwnerReference) bool { return o.UID == owner.UID }) {
				all = append(all, owner)
			}
		}
		if len(all) == len(live.OwnerReferences) {
			return nil
		}
		return tree{"ownerReferences": all}
	}
}
