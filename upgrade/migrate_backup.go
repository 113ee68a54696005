package upgrade

import (
	"context"
	"crypto/sha256"
	stderrors "errors"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// validate finds out, before anything changes, all that can be known to stand in the migration's way.
func (r *migrating) validate(ctx context.Context) error {
	if _, _, err := r.oldVersion(ctx); err != nil {
		return err
	}
	restore := opt.With(opt.Settings{}, r.restoreOptions()...)
	counting, cancel := engine.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	c, err := r.count(counting, func(obj *unstructured.Unstructured) {
		if ref, err := kube.RefOf(obj), r.judge(obj, &restore); err != nil {
			r.result.Invalid = append(r.result.Invalid, &release.ObjectError{Ref: ref, Err: engine.Tag(release.ErrInvalid, err)})
			r.Emit(ctx, release.Event{Type: release.EventWarning, Ref: ref, Message: "it is invalid", Err: err})
		}
	})
	if err != nil {
		return err
	}
	if r.AbortOnInvalid && len(r.result.Invalid) > 0 {
		return errors.WithMessage(joinObjectErrors(r.result.Invalid), "nothing was changed, since user objects are invalid")
	}
	quiet := []backup.SaveOption{davit.WithDryRun(true), davit.WithEvents(nil), davit.WithLogger(nil)}
	if err := r.save(ctx, r.everything(c), backup.Fail, quiet...); err != nil {
		return err
	}
	// A dry run does not show that the storage takes writes, and the real save comes with the controller stopped.
	if err := r.Backup.Annotate(ctx, nil, opt.All(r.shared), davit.WithEvents(nil), davit.WithLogger(nil)); err != nil && !errors.Is(err, release.ErrNotFound) {
		return errors.WithMessage(err, "nothing was changed, since the backup cannot be stored")
	}
	return r.tryNew(ctx)
}

func (r *migrating) judge(obj *unstructured.Unstructured, restore *opt.Settings) error {
	if r.Validate != nil {
		if err := r.Validate(obj.DeepCopy()); err != nil {
			return err
		}
	}
	o := manifest.Object{Unstructured: obj.DeepCopy()}
	for _, transform := range restore.Transformers {
		if transform == nil {
			return errors.New("a transformer is nil")
		}
		if err := transform(&o); err != nil {
			return err
		}
		if o.Unstructured == nil {
			return errors.New("a transformer has left no object")
		}
	}
	if restore.Impersonate == nil {
		return nil
	}
	_, err := restore.Impersonate(o.Unstructured)
	return err
}

func (r *migrating) everything(c *census) backup.Selection {
	all := backup.Selection{Releases: []release.Key{r.key}, Queries: []backup.Query{{}}}
	for _, kind := range r.Kinds {
		all.Queries[0].Kinds = append(all.Queries[0].Kinds, kind.String())
	}
	for _, d := range c.dependents {
		all.Objects = append(all.Objects, d.ref)
	}
	return all
}

func (r *migrating) save(ctx context.Context, what backup.Selection, policy backup.Existing, more ...backup.SaveOption) error {
	options := []backup.SaveOption{opt.All(r.shared), backup.WithExisting(policy), backup.WithAllowPartial(false)}
	info, err := r.Backup.Save(ctx, what, append(options, more...)...)
	if err == nil && policy == backup.Fail {
		for _, warning := range info.Warnings {
			if !slices.Contains(r.result.Warnings, warning) {
				r.result.Warnings = append(r.result.Warnings, warning)
			}
		}
	}
	return err
}

// begin makes the backup. Every later save is a merge, so an emptied cluster never takes its place.
func (r *migrating) begin(ctx context.Context) error {
	if err := r.stopOld(ctx); err != nil {
		return err
	}
	counting, cancel := engine.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	c, err := r.count(counting, nil)
	if err != nil {
		return err
	}
	marks := map[string]string{annotationMigration: r.key.String(), annotationStep: string(MigrationSaved)}
	return r.save(ctx, r.everything(c), backup.Fail, opt.All(func(s *opt.Settings) { s.Annotations = with(s.Annotations, marks) }))
}

// contents is what the backup has of the user objects and their dependents.
type contents struct {
	digests map[kube.Ref][sha256.Size]byte
	// owners has the user objects among each object's owners.
	owners map[kube.Ref][]metav1.OwnerReference
	// shipped are the old release's own objects of the kinds.
	shipped []kube.Ref
}

func (r *migrating) readBackup(ctx context.Context) (contents, error) {
	saved := contents{digests: map[kube.Ref][sha256.Size]byte{}, owners: map[kube.Ref][]metav1.OwnerReference{}}
	for obj, err := range r.Backup.Objects(ctx) {
		if err != nil {
			return saved, err
		}
		ref := kube.RefOf(obj)
		switch {
		case !r.isUsers(ref) || obj.GetDeletionTimestamp() != nil:
		case r.ships(obj):
			saved.shipped = append(saved.shipped, ref)
		default:
			saved.digests[ref] = digestOf(obj)
		}
		for _, owner := range obj.GetOwnerReferences() {
			if r.isUsers(ownerRef(owner, "")) {
				saved.owners[ref] = append(saved.owners[ref], owner)
			}
		}
	}
	return saved, nil
}

func ownerRef(owner metav1.OwnerReference, namespace string) kube.Ref {
	gvk := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
	return kube.Ref{Group: gvk.Group, Kind: gvk.Kind, Namespace: namespace, Name: owner.Name}
}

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
// longer as it has to be restored.
func (r *migrating) detach(ctx context.Context) error {
	ctx, cancel := engine.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	const rounds = 10
	for range rounds {
		c, gone := r.count(ctx, nil)
		if c == nil {
			return gone
		}
		saved, err := r.readBackup(ctx)
		if err != nil {
			return err
		}
		changed := saved.lacks(c)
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
	return engine.Each(ctx, r.engine, changed, func(ref kube.Ref) error {
		owners := slices.DeleteFunc(slices.Clone(saved.owners[ref]), func(o metav1.OwnerReference) bool { return !c.uids[o.UID] })
		if len(owners) == 0 {
			return nil
		}
		resource, err := r.engine.Cluster().Resource(ctx, ref.GroupKind(), "")
		if err == nil {
			resource, _ = r.engine.AsStored(ctx, resource)
			_, _, err = r.engine.EditMeta(ctx, resource, ref, engine.AddOwners(owners))
		}
		return located{ref: ref}.fail(errors.WithMessage(err, "linking it to its owner for the backup"))
	})
}

func (saved contents) lacks(c *census) (changed []kube.Ref) {
	for ref, digest := range c.digests {
		if saved.digests[ref] != digest {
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
	reading, cancel := engine.WithTimeout(ctx, r.settings.Timeout)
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
	ctx, cancel := engine.WithTimeout(ctx, r.settings.Timeout)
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
	return engine.Each(ctx, r.engine, dependents, func(ref kube.Ref) error {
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
	}); err != nil {
		return err
	}
	for _, old := range saved.shipped {
		for ref, entry := range inventory.Entries {
			if !engine.BuiltIn(ref.Group) && ref.Kind == old.Kind && ref.Namespace == old.Namespace && ref.Name == old.Name {
				// The recorded UID may be stale by now, and a stale owner has its dependents collected.
				resource, err := r.engine.Cluster().Resource(ctx, ref.GroupKind(), entry.Version)
				if err != nil {
					return err
				}
				live, _, err := r.engine.EditMeta(ctx, resource, ref, func(*metav1.PartialObjectMetadata) map[string]any { return nil })
				if err == nil && live.DeletionTimestamp == nil {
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
		resource, err := r.engine.Cluster().Resource(ctx, now.Ref.GroupKind(), "")
		if err != nil {
			return false, err
		}
		owner.APIVersion, owner.Kind, owner.Name, owner.UID = resource.GroupVersion().String(), now.Ref.Kind, now.Ref.Name, now.UID
		owners = append(owners, owner)
	}
	if len(owners) == 0 {
		return false, nil
	}
	resource, err := r.engine.Cluster().Resource(ctx, ref.GroupKind(), "")
	if err != nil {
		return false, err
	}
	_, wrote, err := r.engine.EditMeta(ctx, resource, ref, engine.AddOwners(owners))
	return wrote, err
}
