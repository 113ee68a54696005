package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
		for _, c := range Filter(claims, func(c claim) bool { _, held := object.Labelled(c); return !held || j.HasLabels(c) }) {
			if j.byRef[c.ref] == nil {
				j.Stranded = append(j.Stranded, release.Change{Ref: c.ref, Action: release.ActionKeep, Reason: "StatefulSet " + s.Ref.Name + " leaves it behind"})
			}
		}
		return err
	})
	slices.SortFunc(j.Stranded, func(a, b release.Change) int { return a.Ref.Compare(b.Ref) })
	return err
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
		_, labelled := object.Labelled(s.Live)
		if d.HasLabels(s.Live) || (s.Is(object.Claim) && !labelled && len(s.Live.OwnerReferences) == 0 && len(object.Deployers(s.Live)) == 0) {
			s.Entry.UID, d.Purged[s.Live.UID] = string(s.Live.UID), true
		}
	}
	home, err := api.Meta(ctx, object.NamespaceRef(d.Key.Namespace), "")
	if apierrors.IsForbidden(err) {
		return nil
	}
	d.Homeless = !object.Usable(home)
	return errors.Wrapf(err, "reading namespace %s", d.Key.Namespace)
}
