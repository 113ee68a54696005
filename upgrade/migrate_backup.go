package upgrade

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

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
	// A revision that is damaged already is no reason to stay on the old version. The old controller scales nothing back.
	whole := opt.All(func(s *opt.Settings) { s.AllowPartial, s.AllowDamaged, s.Volumes.IdleOwners = false, true, r.Kinds })
	options := []backup.SaveOption{opt.All(r.shared), backup.WithExisting(policy), whole}
	info, err := r.Backup.Save(ctx, what, append(options, more...)...)
	if err == nil && policy == backup.Fail {
		for _, warning := range slices.Concat(info.Missing, info.Warnings) {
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
	counting, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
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
	digests map[kube.Ref]digest
	// owners has the user objects among each object's owners.
	owners map[kube.Ref][]metav1.OwnerReference
	// shipped are the old release's own objects of the kinds.
	shipped []kube.Ref
}

func (r *migrating) readBackup(ctx context.Context) (contents, error) {
	saved := contents{digests: map[kube.Ref]digest{}, owners: map[kube.Ref][]metav1.OwnerReference{}}
	for obj, err := range r.Backup.Objects(ctx) {
		if err != nil {
			return saved, err
		}
		ref := kube.RefOf(obj)
		switch {
		case !r.isUsers(ref) || obj.GetDeletionTimestamp() != nil:
		case r.identity().Owns(obj, ""):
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
