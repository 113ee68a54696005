package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// containers spares the namespaces and CRDs whose deletion would take something with it that stays.
func (g guards) containers(ctx context.Context, doomed []*step, d *draft) error {
	doomed = Filter(doomed, func(s *step) bool { return s.Writes() && s.Is(object.Namespace, object.CRD) })
	leaving := d.Uninstalls() && !g.KeepHistory
	for _, c := range Filter(doomed, func(c *step) bool { return c.Want == nil }) { // a recreated one's contents come back
		for _, s := range d.changes() {
			if s.Action != release.ActionDelete && slices.Contains(d.containersOf(s), c) {
				c.shield("%s would be deleted with it", s.Ref)
			}
		}
	}
	return parallel.Each(ctx, g.limit, doomed, func(s *step) error {
		if s.Ref == object.NamespaceRef(g.Key.Namespace) && !leaving {
			s.shield("it holds the release's records")
		}
		return s.Fail(g.contents(ctx, s, leaving))
	})
}

// contents spares a namespace or CRD that holds what the plan does not know of: records, an object that was kept for
// its mark, or one of another release. With leaving, the release's own records do not count.
func (g guards) contents(ctx context.Context, s *step, leaving bool) error {
	switch {
	case !s.Is(object.Namespace, object.CRD) || g.Spare(&s.Step) != "":
		return nil
	case s.Is(object.CRD):
		if err := g.borrowers(ctx, s); err != nil || s.Shield != "" {
			return err
		}
		return g.resources(ctx, s)
	}
	if down := apiserver.StoredButDown(g.apis); len(down) > 0 {
		s.shield("it may hold objects of %s, which cannot be listed", down[0])
	}
	if err := g.records(ctx, s, leaving); err != nil || s.Shield != "" {
		return err
	}
	var mu sync.Mutex
	return parallel.Each(ctx, g.limit, Filter(apiserver.Stored(g.apis), func(r kube.Resource) bool { return r.Namespaced }), func(resource kube.Resource) error {
		var found []*object.Meta
		err := g.cluster.EachMeta(ctx, resource, s.Ref.Name, release.LabelName, func(live *object.Meta) { found = append(found, live) })
		mu.Lock()
		defer mu.Unlock()
		for _, live := range found {
			g.tenant(s, resource.Kind, live)
		}
		if apierrors.IsForbidden(err) {
			s.shield("it may hold %s, which cannot be listed", resource.GroupResource())
			return nil
		}
		return errors.Wrapf(err, "looking for %s that would be deleted with it", resource.GroupResource())
	})
}

func (g guards) records(ctx context.Context, s *step, leaving bool) error {
	for _, driver := range g.places {
		for _, kind := range []string{record.KindRelease, record.KindBackup, record.KindStack} {
			names, err := record.Names(ctx, driver, kind, s.Ref.Name)
			if apierrors.IsForbidden(err) {
				s.shield("it may hold records, which cannot be listed")
			} else if err != nil {
				return errors.Wrapf(err, "looking for %ss in it", kind)
			}
			for _, name := range names {
				key := release.Key{Namespace: s.Ref.Name, Name: name}
				if own := leaving && kind == record.KindRelease && key == g.Key; !own && !g.Peers.Leaving[Record{kind, key}] {
					s.shield("it holds %s %s", kind, name)
				}
			}
		}
	}
	return nil
}

func (g guards) tenant(s *step, kind string, live *object.Meta) {
	// What only copies the labels, as a Service's endpoints do, was not written by davit.
	written := slices.ContainsFunc(live.ManagedFields, func(e fields.Entry) bool {
		return e.Operation == metav1.ManagedFieldsOperationApply || g.Helps(e.Manager)
	})
	rival, taken := g.Rival(live)
	if object.Usable(live) && !g.Purged[live.UID] && ((written && taken && !g.Peers.Leaving[Record{record.KindRelease, rival}]) || (object.KeepMark(live) != "" && (written || s.Is(object.CRD)))) {
		s.shield("%s %s would be deleted with it", kind, live.Name)
	}
}

// resources looks at all of a CRD's resources, and unless it spares the CRD, says whose they are.
func (g guards) resources(ctx context.Context, s *step) error {
	crd, err := g.cluster.Whole(ctx, s.Ref, s.Version())
	if fields.Text(crd, "status", "acceptedNames", "kind") == "" { // it has never been served
		return err
	}
	served := object.Define(crd).Served
	if len(served) == 0 {
		s.shield("its resources cannot be listed, since it serves no version")
		return nil
	}
	const ours = "this release"
	total, owners := 0, map[string]int{}
	err = g.cluster.EachMeta(ctx, served[0], "", "", func(live *object.Meta) {
		g.tenant(s, served[0].Kind, live)
		owner, _ := g.OwnerOf(live)
		if total++; g.Owns(live, "") {
			owner = ours
		}
		owners[owner]++
	})
	if apierrors.IsForbidden(err) || apiserver.RefusalOf(err).Cause == apiserver.NoConversion {
		s.shield("its resources cannot be listed, and may be others'")
		return nil
	} else if err != nil || s.Shield != "" {
		return errors.Wrap(err, "looking for the resources that would be deleted with it")
	}
	var parts []string
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		parts = append(parts, fmt.Sprintf("%d of %s", owners[owner], owner))
	}
	few := map[int]string{0: "it has no resources", 1: "1 resource goes with it: "}
	tally := cmp.Or(few[total], fmt.Sprintf("%d resources go with it: ", total)) + strings.Join(parts, ", ")
	if s.Reason = strings.TrimPrefix(s.Reason+"; "+tally, "; "); total > owners[ours] {
		g.warn("%s: %s", s.Ref, tally)
	}
	return nil
}
