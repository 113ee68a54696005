package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// findStranded notes the claims that an uninstall leaves of its StatefulSets. They are in no inventory.
func (j *judge) findStranded(ctx context.Context) error {
	var mu sync.Mutex
	err := j.each(ctx, Filter(j.dropped, func(s *step) bool { return j.Uninstalls() && s.Is(object.StatefulSet) && j.Leaves(&s.Step) }), func(s *step) error {
		live, err := j.whole(ctx, s)
		if len(claimTemplates(live)) == 0 ||
			(fields.Text(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete" && j.Propagation != "Orphan") {
			return err
		}
		claims, err := claimsOf(ctx, j.api, s.Ref, live, live)
		if apierrors.IsForbidden(err) {
			j.warn("%s leaves its claims behind, which cannot be listed", s.Ref)
			return nil
		}
		mu.Lock()
		defer mu.Unlock()
		for _, c := range Filter(claims, func(c claim) bool { return j.HasLabels(c) || nobodys(c, s.Live.UID) }) {
			if j.byRef[c.ref] == nil {
				j.Stranded = append(j.Stranded, release.Change{Ref: c.ref, Action: release.ActionKeep, Reason: "StatefulSet " + s.Ref.Name + " leaves it behind"})
			}
		}
		return err
	})
	slices.SortFunc(j.Stranded, func(a, b release.Change) int { return a.Ref.Compare(b.Ref) })
	return err
}

// nobodys reports whether a claim shows no owner but the given one, as one does that a StatefulSet has made.
func nobodys(c metav1.Object, but types.UID) bool {
	_, labelled := object.Labelled(c)
	deployers := object.Deployers(&object.Meta{ObjectMeta: metav1.ObjectMeta{ManagedFields: c.GetManagedFields()}})
	return !labelled && len(deployers) == 0 && !slices.ContainsFunc(c.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.UID != but })
}

// Leaves reports whether a dropped object is the release's to get rid of, whether or not this run does.
func (r Rules) Leaves(s *Step) bool { return r.Ours(s) && !s.Entry.Adopted }

// listPurged makes a step of each object that a purge names. That the caller has named it stands in for the inventory.
func (d *draft) listPurged(ctx context.Context, api apiserver.Client) error {
	d.Scope, d.KeepHistory, d.Purged = Mend, d.State.Newest() != nil, map[types.UID]bool{}
	for _, ref := range slices.SortedFunc(maps.Keys(d.target.Purge), kube.Ref.Compare) {
		ref.Namespace = cmp.Or(ref.Namespace, d.Key.Namespace)
		if ref = apiserver.Scoped(api.APIs, ref); d.byRef[ref] == nil {
			d.drop(api, ref)
		}
	}
	slices.SortStableFunc(d.dropped, func(a, b *step) int { return cmp.Compare(a.Rank(), b.Rank()) })
	if err := d.observe(ctx, api.Observe()); err != nil {
		return err
	}
	for _, s := range Filter(d.dropped, func(s *step) bool { return s.Live != nil }) {
		if d.HasLabels(s.Live) || (s.Is(object.Claim) && nobodys(s.Live, "")) {
			s.Entry.UID, d.Purged[s.Live.UID] = string(s.Live.UID), true
		}
	}
	if err := d.spareUsedClaims(ctx, api); err != nil {
		return err
	}
	home, err := api.Meta(ctx, object.NamespaceRef(d.Key.Namespace), "")
	if apierrors.IsForbidden(err) {
		return nil
	}
	d.Homeless = !object.Usable(home)
	return errors.Wrapf(err, "reading namespace %s", d.Key.Namespace)
}
