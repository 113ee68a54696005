package plan

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

// claims spares the objects whose deletion would take a volume claim with it.
func (g guards) claims(ctx context.Context, doomed []*step) error {
	if g.mayLose(object.Claim) {
		return nil
	}
	owners, namespaces := map[types.UID]*step{}, sets.New[string]()
	for _, s := range doomed {
		if s.Is(object.Namespace) {
			namespaces.Insert(s.Ref.Name)
		} else if *g.Deletion(&s.Step).PropagationPolicy != metav1.DeletePropagationOrphan && (s.Ref.Namespace != "" || object.Custom(s.Ref)) {
			owners[s.Live.UID] = s
			namespaces.Insert(s.Ref.Namespace)
		}
	}
	// The controller puts a StatefulSet's name on its claims only some time after they are made.
	if err := parallel.Each(ctx, g.limit, Filter(doomed, func(s *step) bool { return s.Is(object.StatefulSet) && owners[s.Live.UID] != nil }), func(s *step) error {
		live, err := g.cluster.Whole(ctx, s.Ref, s.Version())
		if fields.Text(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete" && len(fields.List(live, "spec", "volumeClaimTemplates")) > 0 {
			s.shield("its claims would be deleted with it, and data loss is not allowed")
		}
		return s.Fail(err)
	}); err != nil {
		return err
	}
	// Where that cannot be found out, any custom resource may own a claim. No controller hands one to another built-in kind.
	suspect := func(namespace, why string) {
		for _, s := range doomed {
			if s.Ref == object.NamespaceRef(namespace) || (owners[s.Live.UID] != nil && object.Custom(s.Ref) && (s.Ref.Namespace == namespace || s.Ref.Namespace == "")) {
				s.shield("a claim may be deleted with it, since %s, and data loss is not allowed", why)
			}
		}
	}
	seen := sets.New[types.UID]()
	// trace follows a claim's owners upwards. A pod's own claims are scratch space, and do not count.
	var trace func(claim, from *object.Meta) error
	trace = func(claim, from *object.Meta) error {
		for _, owner := range from.OwnerReferences {
			if seen.Has(owner.UID) || owner.Kind == object.Pod {
				continue
			}
			if seen.Insert(owner.UID); owners[owner.UID] != nil {
				owners[owner.UID].shield("claim %s/%s would be deleted with it, and data loss is not allowed", claim.Namespace, claim.Name)
			}
			gvk := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
			above, err := g.cluster.Meta(ctx, apiserver.Scoped(g.apis, kube.Ref{Group: gvk.Group, Kind: gvk.Kind, Namespace: claim.Namespace, Name: owner.Name}), gvk.Version)
			if above != nil {
				err = trace(claim, above)
			}
			if apierrors.IsForbidden(err) {
				suspect(claim.Namespace, fmt.Sprintf("%s %s, an owner of claim %s, cannot be read", owner.Kind, owner.Name, claim.Name))
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	for _, namespace := range sets.List(namespaces) {
		var failure error
		err := g.cluster.EachMeta(ctx, apiserver.Core("persistentvolumeclaims", object.Claim), namespace, "", func(claim *object.Meta) {
			for _, s := range Filter(doomed, func(s *step) bool { return s.Ref == object.NamespaceRef(claim.Namespace) }) {
				s.shield("it holds claim %s, whose loss is not allowed", claim.Name)
			}
			failure = cmp.Or(failure, trace(claim, claim))
		})
		if apierrors.IsForbidden(err) {
			suspect(namespace, "claims cannot be listed")
		} else if err = cmp.Or(err, failure); err != nil {
			return errors.Wrap(err, "looking for claims that a deletion would take with it")
		}
	}
	return nil
}
