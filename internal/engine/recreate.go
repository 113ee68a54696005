package engine

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/release"
)

// refusedUpdate reports whether validation, and not admission or a precondition, refused an update.
// The change is proven immutable if a create of the same object would be valid: the wording is no guide.
func refusedUpdate(err error) bool {
	return apierrors.IsInvalid(err) && !denied(err) && !otherUID(err)
}

// namesImmutable reports whether a refusal says itself that it is about immutability. Such an object would be
// refused after a take-over too, so it need not be tried.
func namesImmutable(err error) bool {
	return strings.Contains(err.Error(), "field is immutable") || strings.Contains(err.Error(), "cannot change roleRef")
}

func otherUID(err error) bool {
	return slices.ContainsFunc(causes(err), func(c metav1.StatusCause) bool { return c.Field == "metadata.uid" })
}

// strategyPatch returns the merge patch that lets a workload leave rolling updates, if err is only about that.
// The defaulted rollingUpdate block belongs to nobody, so no apply can remove it.
func strategyPatch(o *object, err error) []byte {
	field := "updateStrategy"
	if is(o.ref, "Deployment") {
		field = "strategy"
	}
	if !rolls(o.ref) || len(causes(err)) == 0 || slices.ContainsFunc(causes(err), func(c metav1.StatusCause) bool {
		return c.Field != "spec."+field+".rollingUpdate"
	}) {
		return nil
	}
	strategy := at(o.tree(), "spec", field)
	if text(strategy, "type") == "" || strategy["rollingUpdate"] != nil {
		return nil
	}
	return fmt.Appendf(nil, `{"spec":{%q:{"type":%q,"rollingUpdate":null}}}`, field, text(strategy, "type"))
}

// planImmutable turns a proven immutable change into a recreate, if that is allowed.
func (r *run) planImmutable(ctx context.Context, p *plan, s *step, cause error) error {
	if !s.mayRecreate {
		return Tag(release.ErrImmutable, fmt.Errorf("it can only be changed by recreating it, which must be asked for: %w", r.Mask.Error(cause)))
	}
	reason := "an immutable field changes"
	if c := causes(cause); len(c) > 0 && c[0].Field != "" {
		reason += ": " + c[0].Field
	}
	return r.planRecreate(ctx, p, s, reason)
}

// planRecreate makes sure that the object may be deleted.
func (r *run) planRecreate(ctx context.Context, p *plan, s *step, reason string) error {
	if s.Action == release.ActionAdopt && r.mayAdopt(s, r.Adoption) != nil {
		return nil // it has been refused already
	}
	if is(s.Ref, kindStatefulSet) {
		live, err := r.whole(ctx, s)
		if err != nil {
			return err
		}
		// The new one takes the pods and claims over, unless it selects others, whose names would then collide.
		s.orphan = reflect.DeepEqual(at(live, "spec", "selector"), at(s.want.tree(), "spec", "selector"))
	}
	was := s.Change
	s.set(release.ActionRecreate, reason)
	s.Preparations, s.Conflicts = nil, nil
	if err := r.shieldClaims(ctx, []*step{s}); err != nil {
		return err
	}
	if is(s.Ref, kindCRD, kindNamespace) && r.spare(s) == "" {
		if err := r.shieldContents(ctx, p, s, ""); err != nil {
			return err
		}
	}
	if why := r.spare(s); why != "" {
		s.Change = was
		return Tag(release.ErrImmutable, errors.Errorf("it would have to be recreated (%s), but %s", reason, why))
	}
	if p.Observe {
		return nil
	}
	return errors.Wrap(r.tryDelete(ctx, s), "it would have to be recreated")
}

// clearAway deletes the live object of a step, if it is not on its way out already, and waits until it is gone.
func (r *run) clearAway(ctx context.Context, s *step) error {
	if usable(s.live) {
		spared, err := r.remove(ctx, s)
		if err != nil {
			return err
		}
		if spared != "" {
			return errors.Errorf("it cannot be replaced: %s", spared)
		}
	}
	if err := r.awaitGone(ctx, []*step{s}); err != nil {
		return err
	}
	s.takeOver, s.handOver, s.replaced = nil, nil, true
	return nil
}
