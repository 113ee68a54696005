package engine

import (
	"context"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/hold"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// awaitHeld deals with the objects of a plan that a copy of volumes holds, and reports whether the plan is out of date
// for that. Applying a stopped workload would start it under the copy, or on half a volume. A dry run only warns.
func (r *run) awaitHeld(ctx context.Context, p *plan.Plan, state record.Release) (moved bool, err error) {
	if p.Uninstalls() || !mayBeHeld(p.Wanted, state) {
		return false, nil
	}
	var held []kube.Ref
	namespaces := map[string]bool{}
	for _, s := range p.Wanted {
		if s.Live != nil && hold.Of(s.Live) != nil && !s.Is(object.Pod) {
			held = append(held, s.Ref)
		}
		// A restore that ended early has not made the StatefulSet, whose claims are in no inventory.
		if s.Is(object.StatefulSet) && halfRestored(state) {
			namespaces[s.Ref.Namespace] = true
		}
	}
	err = r.Bound(ctx, func(ctx context.Context) error {
		for namespace := range namespaces {
			if err := r.env.API.EachMeta(ctx, apiserver.Core("persistentvolumeclaims", object.Claim), namespace, "", func(live *object.Meta) {
				if m := hold.Of(live); m != nil && m.Half {
					held = append(held, kube.Ref{Kind: object.Claim, Namespace: namespace, Name: live.Name})
				}
			}); err != nil && !apierrors.IsForbidden(err) {
				return errors.WithMessage(err, "looking for claims that a restore has not filled")
			}
		}
		for _, ref := range held {
			if r.DryRun {
				r.Warn(ctx, "%s is held by a backup or a restore of volumes, which is running or did not finish", ref)
			} else if err := (hold.Site{Session: r.Session, API: r.env.API, Namespace: ref.Namespace}).Await(ctx, ref); err != nil {
				return err
			}
		}
		return nil
	})
	return len(held) > 0 && !r.DryRun, err
}

func mayBeHeld(wanted []plan.Step, state record.Release) bool {
	return halfRestored(state) || slices.ContainsFunc(wanted, func(s plan.Step) bool { return s.Live != nil && hold.Of(s.Live) != nil })
}

func halfRestored(state record.Release) bool {
	last := state.Newest()
	return last != nil && last.Operation == string(release.OperationRestore) && !last.Good()
}
