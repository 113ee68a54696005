package apiserver

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
)

// write is the only way to a request that could change the cluster.
func write[T any](ctx context.Context, c Client, request func(ctx context.Context, dryRun []string) (T, error)) (T, error) {
	return Call(ctx, c, func() (v T, err error) {
		if c.fence == nil {
			return request(ctx, []string{metav1.DryRunAll})
		}
		err = c.fence(ctx, func(ctx context.Context) (err error) {
			v, err = request(ctx, nil)
			return err
		})
		return v, err
	})
}

// Patch is a change to one object.
type Patch struct {
	Type    types.PatchType
	Body    []byte
	Manager string
	// Force lets an apply take fields from other managers.
	Force       bool
	subresource []string
}

// Of returns the patch as one of a subresource.
func (p Patch) Of(subresource string) Patch {
	p.subresource = []string{subresource}
	return p
}

// Apply returns a server-side apply.
func Apply(manager string, body []byte, force bool) Patch {
	return Patch{Type: types.ApplyPatchType, Body: body, Manager: manager, Force: force}
}

// Merge returns the merge patch that makes these changes.
func Merge(manager string, changes fields.Tree) Patch {
	body, _ := json.Marshal(changes) // they were decoded from JSON, or are made of the API's types
	return Patch{Type: types.MergePatchType, Body: body, Manager: manager}
}

// Replace returns the patch that replaces top-level fields, if the object is at that version, unless it is empty.
func Replace(manager, resourceVersion string, top fields.Tree) Patch {
	var operations []fields.Tree
	if resourceVersion != "" {
		operations = append(operations, fields.Tree{"op": "replace", "path": "/metadata/resourceVersion", "value": resourceVersion})
	}
	for name, value := range top {
		operations = append(operations, fields.Tree{"op": "add", "path": "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(name), "value": value})
	}
	body, _ := json.Marshal(operations) // they were decoded from JSON
	return Patch{Type: types.JSONPatchType, Body: body, Manager: manager}
}

// options turns field validation off for an apply, which spares the server a second parse of the body and loses
// nothing: an apply always refuses unknown fields, and the rest of that check looks for repeated keys, which a map has not.
func (p Patch) options(dryRun []string) metav1.PatchOptions {
	options := metav1.PatchOptions{FieldManager: p.Manager, DryRun: dryRun}
	if p.Type == types.ApplyPatchType {
		options.Force, options.FieldValidation = &p.Force, metav1.FieldValidationIgnore
	}
	return options
}

// Patch asks for only the metadata in reply, which saves the server and the client most of their encoding.
func (c Client) Patch(ctx context.Context, resource kube.Resource, ref kube.Ref, p Patch) (*object.Meta, error) {
	return write(ctx, c, func(ctx context.Context, dryRun []string) (*object.Meta, error) {
		return c.metas(resource, ref.Namespace).Patch(ctx, ref.Name, p.Type, p.Body, p.options(dryRun), p.subresource...)
	})
}

// PatchWhole is Patch with the whole object in reply.
func (c Client) PatchWhole(ctx context.Context, resource kube.Resource, ref kube.Ref, p Patch) (*unstructured.Unstructured, error) {
	return write(ctx, c, func(ctx context.Context, dryRun []string) (*unstructured.Unstructured, error) {
		return c.wholes(resource, ref.Namespace).Patch(ctx, ref.Name, p.Type, p.Body, p.options(dryRun), p.subresource...)
	})
}

// Create is strict, since a field that the server dropped in silence would be lost.
func (c Client) Create(ctx context.Context, resource kube.Resource, obj *unstructured.Unstructured, manager string) (*unstructured.Unstructured, error) {
	return write(ctx, c, func(ctx context.Context, dryRun []string) (*unstructured.Unstructured, error) {
		return c.wholes(resource, obj.GetNamespace()).Create(ctx, obj, metav1.CreateOptions{FieldManager: manager, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun})
	})
}

// Update replaces an object, or one of its subresources, as strictly.
func (c Client) Update(ctx context.Context, resource kube.Resource, obj *unstructured.Unstructured, manager string, subresource ...string) (*unstructured.Unstructured, error) {
	return write(ctx, c, func(ctx context.Context, dryRun []string) (*unstructured.Unstructured, error) {
		options := metav1.UpdateOptions{FieldManager: manager, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun}
		return c.wholes(resource, obj.GetNamespace()).Update(ctx, obj, options, subresource...)
	})
}

// Delete reports whether there was such an object.
func (c Client) Delete(ctx context.Context, resource kube.Resource, ref kube.Ref, options metav1.DeleteOptions) (found bool, err error) {
	_, err = write(ctx, c, func(ctx context.Context, dryRun []string) (struct{}, error) {
		options.DryRun = dryRun
		return struct{}{}, c.metas(resource, ref.Namespace).Delete(ctx, ref.Name, options)
	})
	if err != nil && c.gone(ctx, resource, err) {
		return false, nil
	}
	return true, err
}

// EditMeta reads an object's metadata and patches in the fields that edit returns, if any, starting again if someone
// else gets in between. It reports whether that changed what is stored. An absent object is the server's error.
func (c Client) EditMeta(ctx context.Context, resource kube.Resource, ref kube.Ref, manager string, edit func(*object.Meta) fields.Tree) (wrote bool, err error) {
	err = retry.While(ctx, apierrors.IsConflict, func() error {
		live, err := c.GetMeta(ctx, resource, ref)
		if live == nil {
			return cmp.Or(err, error(apierrors.NewNotFound(resource.GroupResource(), ref.Name)))
		}
		if changes := edit(live); changes != nil {
			changes["resourceVersion"] = live.ResourceVersion
			after, err := c.Patch(ctx, resource, ref, Merge(manager, fields.Tree{"metadata": changes}))
			wrote = err == nil && after.ResourceVersion != live.ResourceVersion
			return err
		}
		return nil
	})
	return wrote, err
}

// AddOwners gives an object the owners that it lacks, and reports whether there were any. An object has one
// controller at most, so one that has found another keeps that.
func (c Client) AddOwners(ctx context.Context, resource kube.Resource, ref kube.Ref, owners []metav1.OwnerReference) (bool, error) {
	return c.EditMeta(ctx, resource, ref, object.ManagerRestore, func(live *object.Meta) fields.Tree {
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
		return fields.Tree{"ownerReferences": all}
	})
}
