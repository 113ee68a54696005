package upgrade

import (
	"context"
	"maps"
	"slices"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

// free unlinks the user objects, with the old controller stopped even if it was rolled back between two calls.
func (r *migrating) free(ctx context.Context) error {
	if r.result.From == MigrationSaved {
		if err := r.stopOld(ctx); err != nil {
			return err
		}
	}
	return r.detach(ctx)
}

// detach repeats until a census finds every user object in the backup as it is, and none with a dependent or a
// finalizer. A link is cut only once the backup has it, and only what has changed is merged: the rest is no
// longer as it has to be restored. A status is merged once, and only if it is to be restored.
func (r *migrating) detach(ctx context.Context) error {
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	const rounds = 10
	restoresStatus := opt.With(opt.Settings{}, r.Restore...).RestoreStatus
	for round := range rounds {
		c, gone := r.count(ctx, nil)
		if c == nil {
			return gone
		}
		saved, err := r.readBackup(ctx)
		if err != nil {
			return err
		}
		changed := saved.lacks(c, restoresStatus && round == 0)
		switch {
		case len(changed) > 0:
			if err = r.linkAgain(ctx, changed, saved, c); err == nil {
				err = r.save(ctx, backup.Selection{Objects: changed}, backup.Merge)
			}
		case len(c.dependents)+len(c.finalized) == 0:
			if r.result.Step == MigrationSaved && gone == nil {
				r.warnOfDeleted(ctx, saved, c)
			}
			return gone
		}
		if err == nil {
			err = r.unlink(ctx, c)
		}
		if err != nil {
			return err
		}
	}
	return errors.Errorf("the user objects or their dependents changed in each of %d rounds: stop what writes to them", rounds)
}

// linkAgain gives objects back the links that an earlier round has cut, since the merge replaces the only record of
// those. The next round cuts them once more.
func (r *migrating) linkAgain(ctx context.Context, changed []kube.Ref, saved contents, c *census) error {
	return parallel.Each(ctx, r.engine.API.Limit(), changed, func(ref kube.Ref) error {
		owners := slices.DeleteFunc(slices.Clone(saved.owners[ref]), func(o metav1.OwnerReference) bool { return !c.uids[o.UID] })
		if len(owners) == 0 {
			return nil
		}
		resource, err := r.engine.API.Cluster.Resource(ctx, ref.GroupKind(), "")
		if err == nil {
			resource, _ = r.engine.API.AsStored(ctx, resource)
			_, err = r.api.AddOwners(ctx, resource, ref, owners)
		}
		return located{ref: ref}.fail(errors.WithMessage(err, "linking it to its owner for the backup"))
	})
}

func (saved contents) lacks(c *census, withStatus bool) (changed []kube.Ref) {
	for ref, now := range c.digests {
		if was := saved.digests[ref]; was.body != now.body || (withStatus && was.status != now.status) {
			changed = append(changed, ref)
		}
	}
	for _, d := range c.dependents {
		if slices.ContainsFunc(d.owners, func(o metav1.OwnerReference) bool { return !hasOwner(saved.owners[d.ref], o) }) {
			changed = append(changed, d.ref)
		}
	}
	return changed
}

func (r *migrating) warnOfDeleted(ctx context.Context, saved contents, c *census) {
	for _, ref := range slices.SortedFunc(maps.Keys(saved.digests), kube.Ref.Compare) {
		if _, exists := c.digests[ref]; !exists {
			r.warn(ctx, "%s was deleted after the backup, and is restored all the same", ref)
		}
	}
}

// unlink frees the dependents first: deleting a CRD deletes its objects, and what they own, whatever policy it
// is deleted with. Then it clears the finalizers, for which no controller is left.
func (r *migrating) unlink(ctx context.Context, c *census) error {
	err := parallel.Each(ctx, r.engine.API.Limit(), c.dependents, func(d dependent) error {
		_, err := r.api.EditMeta(ctx, d.resource, d.ref, object.ManagerRestore, func(live *metav1.PartialObjectMetadata) map[string]any {
			// Only the links that the census saw, since only those are sure to be in the backup.
			rest := slices.DeleteFunc(slices.Clone(live.OwnerReferences), func(o metav1.OwnerReference) bool { return hasOwner(d.owners, o) })
			if len(rest) == len(live.OwnerReferences) {
				return nil
			}
			return map[string]any{"ownerReferences": rest}
		})
		return d.fail(errors.WithMessage(err, "unlinking it from its owner"))
	})
	if err != nil {
		return err
	}
	return parallel.Each(ctx, r.engine.API.Limit(), c.finalized, func(l located) error {
		_, err := r.api.EditMeta(ctx, l.resource, l.ref, object.ManagerRestore, func(*metav1.PartialObjectMetadata) map[string]any {
			return map[string]any{"finalizers": nil}
		})
		return l.fail(errors.WithMessage(err, "clearing its finalizers"))
	})
}

func hasOwner(owners []metav1.OwnerReference, owner metav1.OwnerReference) bool {
	return slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.UID })
}
