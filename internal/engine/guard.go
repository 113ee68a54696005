package engine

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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// shield spares an object for a reason that lies outside it.
func (s *step) shield(format string, args ...any) {
	if s.shields == "" {
		s.shields = fmt.Sprintf(format, args...)
	}
	if s.Action == release.ActionDelete {
		s.set(release.ActionKeep, s.shields)
	}
}

// shieldClaims spares the objects whose deletion would take a volume claim with it.
func (r *run) shieldClaims(ctx context.Context, doomed []*step) error {
	if r.mayLose(kindClaim) {
		return nil
	}
	owners, namespaces := map[types.UID]*step{}, sets.New[string]()
	for _, s := range doomed {
		if is(s.Ref, kindNamespace) {
			namespaces.Insert(s.Ref.Name)
		} else if !s.orphan && r.Propagation != string(metav1.DeletePropagationOrphan) && (s.Ref.Namespace != "" || !builtin.Group(s.Ref.Group)) {
			owners[s.live.UID] = s
			namespaces.Insert(s.Ref.Namespace)
		}
	}
	// The controller puts a StatefulSet's name on its claims only some time after they are made.
	if err := Each(ctx, r.Engine, filter(doomed, func(s *step) bool { return is(s.Ref, kindStatefulSet) && owners[s.live.UID] != nil }), func(s *step) error {
		live, err := r.getWhole(ctx, s.Ref, s.version())
		if text(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete" && len(list(live, "spec", "volumeClaimTemplates")) > 0 {
			s.shield("its claims would be deleted with it, and data loss is not allowed")
		}
		return s.fail(err)
	}); err != nil {
		return err
	}
	for _, namespace := range sets.List(namespaces) {
		claims, err := r.listMeta(ctx, group{kind: schema.GroupKind{Kind: kindClaim}, namespace: namespace}, "", metav1.ListOptions{})
		if apierrors.IsForbidden(err) {
			shieldSuspects(doomed, owners, namespace, "claims cannot be listed")
			continue
		} else if err != nil {
			return errors.Wrap(err, "looking for claims that a deletion would take with it")
		}
		if err := r.traceClaims(ctx, doomed, owners, claims.Items); err != nil {
			return err
		}
	}
	return nil
}

// shieldSuspects spares what may take a namespace's claims with it, when that cannot be found out. Of the built-in
// kinds only a StatefulSet is handed claims by its controller, and its spec says so.
func shieldSuspects(doomed []*step, owners map[types.UID]*step, namespace, why string) {
	for _, s := range doomed {
		if s.Ref == namespaceRef(namespace) || (owners[s.live.UID] != nil && !builtin.Group(s.Ref.Group) && (s.Ref.Namespace == namespace || s.Ref.Namespace == "")) {
			s.shield("a claim may be deleted with it, since %s, and data loss is not allowed", why)
		}
	}
}

// traceClaims follows each claim's owners upwards. A pod's own claims are scratch space, and do not count.
func (r *run) traceClaims(ctx context.Context, doomed []*step, owners map[types.UID]*step, claims []meta) error {
	seen := sets.New[types.UID]()
	var trace func(claim *meta, refs []metav1.OwnerReference) error
	trace = func(claim *meta, refs []metav1.OwnerReference) error {
		for _, owner := range refs {
			if seen.Has(owner.UID) || owner.Kind == kindPod {
				continue
			}
			seen.Insert(owner.UID)
			if s := owners[owner.UID]; s != nil {
				s.shield("claim %s/%s would be deleted with it, and data loss is not allowed", claim.Namespace, claim.Name)
			}
			gvk := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
			above, err := r.getMeta(ctx, r.scoped(kube.Ref{Group: gvk.Group, Kind: gvk.Kind, Namespace: claim.Namespace, Name: owner.Name}), gvk.Version)
			switch {
			case apierrors.IsForbidden(err):
				shieldSuspects(doomed, owners, claim.Namespace, fmt.Sprintf("%s %s, an owner of claim %s, cannot be read", owner.Kind, owner.Name, claim.Name))
			case err != nil:
				return errors.Wrapf(err, "reading the owner of claim %s", claim.Name)
			case above != nil:
				if err := trace(claim, above.OwnerReferences); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for i := range claims {
		for _, s := range doomed {
			if s.Ref == namespaceRef(claims[i].Namespace) {
				s.shield("it holds claim %s, whose loss is not allowed", claims[i].Name)
			}
		}
		if err := trace(&claims[i], claims[i].OwnerReferences); err != nil {
			return err
		}
	}
	return nil
}

// scoped drops the namespace from a reference to a cluster-scoped object.
func (r *run) scoped(ref kube.Ref) kube.Ref {
	if resource, err := r.apis.Find(ref.GroupKind(), ""); err == nil && !resource.Namespaced {
		ref.Namespace = ""
	}
	return ref
}

// shieldContainers spares the namespaces and CRDs whose deletion would take something with it that stays.
func (r *run) shieldContainers(ctx context.Context, p *plan, doomed []*step) error {
	containers := filter(doomed, func(s *step) bool { return s.Action == release.ActionDelete && is(s.Ref, kindNamespace, kindCRD) })
	if len(containers) == 0 {
		return nil
	}
	for _, s := range p.changes() {
		if s.Action == release.ActionDelete {
			continue
		}
		for _, c := range p.containersOf(s) {
			if slices.Contains(containers, c) {
				c.shield("%s would be deleted with it", s.Ref)
			}
		}
	}
	leaving := ""
	if p.uninstalls() && !r.KeepHistory {
		leaving = r.key.Name
	}
	return Each(ctx, r.Engine, containers, func(s *step) error { return s.fail(r.shieldContents(ctx, p, s, leaving)) })
}

// shieldContents spares a namespace or CRD that holds what the plan does not know of: records, an object that was
// kept for its mark, or one of another release.
func (r *run) shieldContents(ctx context.Context, p *plan, s *step, leaving string) (err error) {
	switch {
	case s.Action == release.ActionKeep:
		return nil
	case is(s.Ref, kindCRD):
		return r.shieldResources(ctx, p, s)
	case s.Ref.Name != r.key.Namespace:
		err = r.shieldRecords(ctx, s, "")
	case leaving == "":
		s.shield("it holds the release's records")
	default:
		err = r.shieldRecords(ctx, s, leaving)
	}
	if down := StoredButDown(r.apis); len(down) > 0 {
		s.shield("it may hold objects of %s, which cannot be listed", down[0])
	}
	if err != nil || s.shields != "" {
		return err
	}
	var mu sync.Mutex
	return Each(ctx, r.Engine, slices.DeleteFunc(Stored(r.apis), func(res kube.Resource) bool { return !res.Namespaced }), func(res kube.Resource) error {
		found, err := r.listMeta(ctx, group{kind: res.GroupKind(), namespace: s.Ref.Name}, "", metav1.ListOptions{LabelSelector: release.LabelName})
		mu.Lock()
		defer mu.Unlock()
		if apierrors.IsForbidden(err) {
			s.shield("it may hold %s, which cannot be listed", res.GroupResource())
			return nil
		}
		for i := range found.Items {
			r.shieldTenant(s, res.Kind, &found.Items[i])
		}
		return errors.Wrapf(err, "looking for %s that would be deleted with it", res.GroupResource())
	})
}

func (r *run) shieldTenant(s *step, kind string, live *meta) {
	// What only copies the labels, as a Service's endpoints do, was not written by davit.
	applied := slices.ContainsFunc(live.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Operation == metav1.ManagedFieldsOperationApply || e.Manager == r.manager || e.Manager == ManagerRestore
	})
	if _, taken := r.rival(live); usable(live) && ((applied && taken) || (KeepMark(live) != "" && (applied || is(s.Ref, kindCRD)))) {
		s.shield("%s %s would be deleted with it", kind, live.Name)
	}
}

// shieldResources looks at all of a CRD's resources, and unless it spares the CRD, says whose they are.
func (r *run) shieldResources(ctx context.Context, p *plan, s *step) error {
	live, err := r.getWhole(ctx, s.Ref, s.version())
	if err != nil || text(live, "status", "acceptedNames", "kind") == "" { // it has never been served
		return err
	}
	def := readCRD(live)
	if len(def.served) == 0 {
		s.shield("its resources cannot be listed, since it serves no version")
		return nil
	}
	resource, _ := r.AsStored(ctx, def.resource(def.served[0]))
	total, owners := 0, map[string]int{}
	err = r.EachMeta(ctx, resource, "", func(live *meta) {
		r.shieldTenant(s, resource.Kind, live)
		total++
		owners[r.whose(live)]++
	})
	if apierrors.IsForbidden(err) || conversionFailed(err) {
		s.shield("its resources cannot be listed, and may be others'")
	} else if err != nil {
		return errors.Wrap(err, "looking for the resources that would be deleted with it")
	}
	if s.shields != "" {
		return nil
	}
	var parts []string
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		parts = append(parts, fmt.Sprintf("%d of %s", owners[owner], owner))
	}
	tally := map[int]string{0: "it has no resources", 1: "1 resource goes with it: "}[total]
	tally = cmp.Or(tally, fmt.Sprintf("%d resources go with it: ", total)) + strings.Join(parts, ", ")
	s.Reason = strings.TrimPrefix(s.Reason+"; "+tally, "; ")
	if total > owners[thisRelease] {
		p.warn("%s: %s", s.Ref, tally)
	}
	return nil
}

// shieldRecords spares a namespace that holds a backup, or a release other than the one that is leaving.
func (r *run) shieldRecords(ctx context.Context, s *step, leaving string) error {
	for _, driver := range r.recordPlaces() {
		for _, kind := range []string{record.KindRelease, record.KindBackup} {
			names, err := record.Names(ctx, driver, kind, s.Ref.Name)
			if apierrors.IsForbidden(err) {
				s.shield("it may hold records, which cannot be listed")
			} else if err != nil {
				return errors.Wrapf(err, "looking for %ss in it", kind)
			}
			for _, name := range names {
				if kind != record.KindRelease || name != leaving {
					s.shield("it holds %s %s", kind, name)
				}
			}
		}
	}
	return nil
}

// warnOfConverters warns when a CRD that stays would lose the Service that converts its objects.
func (r *run) warnOfConverters(ctx context.Context, p *plan) error {
	if !slices.ContainsFunc(p.dropped, func(s *step) bool { return is(s.Ref, kindService) && s.pending() }) {
		return nil
	}
	kept := filter(p.changes(), func(s *step) bool { return is(s.Ref, kindCRD) && s.Action == release.ActionKeep })
	return Each(ctx, r.Engine, kept, func(s *step) error {
		live, err := r.getWhole(ctx, s.Ref, s.version())
		if service := p.steps[readCRD(live).converter]; service != nil && service.Action == release.ActionDelete {
			p.warn("%s is kept, but converts its objects through %s, which is deleted: only their stored version will be readable", s.Ref, service.Ref)
		}
		return s.fail(err)
	})
}
