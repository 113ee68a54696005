package upgrade

import (
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func (r *migrating) restoreOptions() []backup.RestoreOption {
	transformers := []manifest.Transformer{func(o *manifest.Object) error {
		o.SetFinalizers(nil)
		return nil
	}}
	if r.Transform != nil {
		transformers = append(transformers, r.Transform)
	}
	return append([]backup.RestoreOption{backup.WithTransform(transformers...)}, r.Restore...)
}

func (r *migrating) restore(ctx context.Context) error {
	reading, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	saved, err := r.readBackup(reading)
	if err != nil {
		return err
	}
	report, failures := r.Backup.Restore(ctx, append(r.restoreOptions(), opt.All(r.shared), davit.WithWait(false), backup.WithReleases(false),
		backup.WithFilter(func(ref kube.Ref) bool {
			_, moves := saved.digests[ref]
			return moves
		}))...)
	if report == nil {
		return failures
	}
	r.result.Warnings = append(r.result.Warnings, report.Warnings...)
	r.result.Objects = slices.DeleteFunc(slices.Clone(report.Objects), func(o backup.ObjectResult) bool { return o.Saved == kube.Ref{} })
	for _, o := range r.result.Objects {
		if o.Outcome == backup.Differs {
			r.warn(ctx, "%s exists already, and is left as it is: %s", o.Ref, o.Reason)
		}
	}
	// Failures that are not an object's own mean that the restore has not run to its end.
	whole := len(release.ObjectErrors(failures)) == report.Count(backup.Failed) && (failures == nil || report.Count(backup.Failed) > 0)
	if ctx.Err() != nil || !whole {
		return stderrors.Join(failures, context.Cause(ctx))
	}
	if err := r.relink(ctx, saved); err != nil || !r.StartOnErrors {
		return stderrors.Join(failures, err)
	}
	r.tolerated = failures
	return nil
}

// relink gives the dependents the restored objects as their owners.
func (r *migrating) relink(ctx context.Context, saved contents) error {
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	restored := map[kube.Ref]backup.ObjectResult{}
	for _, o := range r.result.Objects {
		restored[o.Saved] = o
	}
	if err := r.addSuccessors(ctx, saved, restored); err != nil {
		return err
	}
	// User objects that own each other were linked by the restore.
	dependents := slices.DeleteFunc(slices.SortedFunc(maps.Keys(saved.owners), kube.Ref.Compare), r.isUsers)
	var mu sync.Mutex
	return parallel.Each(ctx, r.engine.API.Limit(), dependents, func(ref kube.Ref) error {
		wrote, err := r.relinkOne(ctx, ref, saved.owners[ref], restored)
		mu.Lock()
		defer mu.Unlock()
		if wrote {
			r.result.Relinked++
		}
		if apierrors.IsNotFound(err) || errors.Is(err, kube.ErrNotServed) {
			r.warn(ctx, "%s has gone since the backup, and is left to the new controller", ref)
			return nil
		}
		return located{ref: ref}.fail(errors.WithMessage(err, "linking it to its new owner"))
	})
}

// addSuccessors finds, for each object that the old release shipped, the new one's of the same kind name,
// namespace and name.
func (r *migrating) addSuccessors(ctx context.Context, saved contents, restored map[kube.Ref]backup.ObjectResult) error {
	if len(saved.shipped) == 0 {
		return nil
	}
	releases := r.engine.Releases()
	var inventory record.Inventory
	if err := releases.View(ctx, r.key, func(head *record.Head[record.Release]) (err error) {
		inventory, err = record.ReadInventory(ctx, releases, head)
		return err
	}); errors.Is(err, release.ErrDamaged) {
		return fmt.Errorf("%w: repair the release, and migrate again", err)
	} else if err != nil {
		return err
	}
	for _, old := range saved.shipped {
		for ref, entry := range inventory.Entries {
			if !builtin.Group(ref.Group) && ref.Kind == old.Kind && ref.Namespace == old.Namespace && ref.Name == old.Name {
				// The recorded UID may be stale by now, and a stale owner has its dependents collected.
				resource, err := r.engine.API.Cluster.Resource(ctx, ref.GroupKind(), entry.Version)
				if err != nil {
					return err
				}
				live, err := r.api.GetMeta(ctx, resource, ref)
				if object.Usable(live) {
					restored[old] = backup.ObjectResult{Ref: ref, UID: live.UID}
				} else if err := (located{ref: ref}).fail(err); err != nil {
					return err
				}
			}
		}
		if restored[old].UID == "" {
			r.warn(ctx, "the new version ships nothing in the place of %s, so whatever that owned stays without an owner", old)
		}
	}
	return nil
}

func (r *migrating) relinkOne(ctx context.Context, ref kube.Ref, old []metav1.OwnerReference, restored map[kube.Ref]backup.ObjectResult) (bool, error) {
	var owners []metav1.OwnerReference
	for _, owner := range old {
		now, found := restored[ownerRef(owner, ref.Namespace)]
		if !found {
			now = restored[ownerRef(owner, "")]
		}
		// An owner in another namespace counts as absent, and would have the dependent collected.
		if now.UID == "" || (now.Ref.Namespace != "" && now.Ref.Namespace != ref.Namespace) {
			continue
		}
		resource, err := r.engine.API.Cluster.Resource(ctx, now.Ref.GroupKind(), "")
		if err != nil {
			return false, err
		}
		owner.APIVersion, owner.Kind, owner.Name, owner.UID = resource.GroupVersion().String(), now.Ref.Kind, now.Ref.Name, now.UID
		owners = append(owners, owner)
	}
	if len(owners) == 0 {
		return false, nil
	}
	resource, err := r.engine.API.Cluster.Resource(ctx, ref.GroupKind(), "")
	if err != nil {
		return false, err
	}
	return r.api.AddOwners(ctx, resource, ref, owners)
}
