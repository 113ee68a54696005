package backup

import (
	"context"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
)

// An object that names an owner by a stale UID is garbage-collected at once. So it is written with only the
// owners that are known to exist, and is given the others when they do.

// ownerOf returns the reference to an item as the owner that it was when it was saved.
func ownerOf(it *item, was metav1.OwnerReference) metav1.OwnerReference {
	was.APIVersion, was.Kind = schema.GroupVersion{Group: it.Ref.Group, Version: it.version}.String(), it.Ref.Kind
	was.Name, was.UID = it.Ref.Name, it.UID
	return was
}

// mayOwn is false if a transformer has moved the two apart: the collector would take the owner for absent.
func mayOwn(owner, it *item) bool {
	return owner.Ref.Namespace == "" || owner.Ref.Namespace == it.Ref.Namespace
}

// earlierOwners returns an item's owners from earlier tiers, whose items no longer change.
func (r *restoring) earlierOwners(it *item) (owners []metav1.OwnerReference) {
	for _, was := range it.owners {
		if owner := r.byUID[was.UID]; owner != nil && engine.TierOf(owner.Ref) < engine.TierOf(it.Ref) && owner.UID != "" && mayOwn(owner, it) {
			owners = append(owners, ownerOf(owner, was))
		}
	}
	return owners
}

// linkOwners gives the restored objects their owners. Until last is set, it leaves those that have to wait.
func (r *restoring) linkOwners(ctx context.Context, last bool) error {
	if r.DryRun {
		return nil
	}
	unlinked := r.where(func(it *item) bool { return it.unlinked && len(it.owners) > 0 && it.UID != "" && it.Outcome != Failed })
	_ = engine.Each(ctx, r.engine, unlinked, func(it *item) error {
		again := func(err error) bool { return last && r.awaitsOwnServer(it, err) }
		err := retry.While(ctx, again, func() error { return r.link(ctx, it, last) })
		if err != nil && last && (ctx.Err() == nil || again(err)) {
			r.concludeFailed(ctx, it, nil, errors.Wrap(err, "linking it to its owners"))
		}
		return nil
	}) // failures are in the items
	return context.Cause(ctx)
}

func (r *restoring) link(ctx context.Context, it *item, last bool) error {
	var owners []metav1.OwnerReference
	var absent []string
	for _, was := range it.owners {
		owner, err := r.findOwner(ctx, it, was)
		if err != nil {
			return err
		}
		if owner.UID == "" {
			absent = append(absent, was.Kind+" "+was.Name)
		} else {
			owners = append(owners, owner)
		}
	}
	if len(owners) > 0 {
		_, wrote, err := r.engine.EditMeta(ctx, it.resource, it.Ref, engine.AddOwners(owners))
		if err != nil {
			return err
		}
		if wrote && it.Outcome == Unchanged {
			r.conclude(ctx, it, Updated, "it is linked to its owners")
		}
	}
	if it.unlinked = len(absent) > 0; last {
		for _, name := range absent {
			r.warn(ctx, "%s is without its owner, %s, which does not exist", it.Ref, name)
		}
	}
	return nil
}

// findOwner returns a reference without a UID if the owner does not exist.
func (r *restoring) findOwner(ctx context.Context, it *item, was metav1.OwnerReference) (metav1.OwnerReference, error) {
	if owner := r.byUID[was.UID]; owner != nil {
		if !mayOwn(owner, it) {
			return metav1.OwnerReference{}, nil
		}
		return ownerOf(owner, was), nil
	}
	// It is not being restored, but may be there all the same.
	gvk := schema.FromAPIVersionAndKind(was.APIVersion, was.Kind)
	ref := r.mapping.Ref(kube.Ref{Group: gvk.Group, Kind: gvk.Kind, Name: was.Name})
	ref.Namespace = it.Ref.Namespace
	cached, _ := r.strangers.LoadOrStore(ref, sync.OnceValues(func() (types.UID, error) {
		resource, err := r.engine.Cluster().Resource(ctx, ref.GroupKind(), gvk.Version)
		if err != nil {
			return "", err
		}
		sought := ref
		if !resource.Namespaced {
			sought.Namespace = ""
		}
		live, _, err := r.engine.EditMeta(ctx, resource, sought, func(*metav1.PartialObjectMetadata) tree { return nil })
		if err != nil || live.DeletionTimestamp != nil {
			return "", err
		}
		return live.UID, nil
	}))
	load, _ := cached.(func() (types.UID, error))
	uid, err := load()
	if was.Name, was.UID = ref.Name, uid; apierrors.IsNotFound(err) || errors.Is(err, kube.ErrNotServed) {
		return was, nil
	}
	return was, errors.WithMessagef(err, "looking for %s %s", was.Kind, was.Name)
}
