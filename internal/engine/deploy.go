package engine

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/rollout"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// deploy runs the hooks and the stages. Pruning is not part of it, since a release is deployed even if that fails.
func (r *run) deploy(ctx context.Context, p *plan) error {
	// Namespaces go first whatever their stage, and a new CRD can do no harm ahead of the hooks.
	needs := p.neededBy(p.pre)
	early := filter(p.wanted, func(s *step) bool {
		created := s.Action == release.ActionCreate
		return needs.Has(s.Ref) || (created && is(s.Ref, kindNamespace) && (len(p.pre) > 0 || s.stage() > 0)) || (created && is(s.Ref, kindCRD) && len(p.pre) > 0)
	})
	if err := r.applyAll(ctx, p, early); err != nil {
		return err
	}
	if err := r.runHooks(ctx, p, p.pre); err != nil {
		return err
	}
	post := p.post
	for stage := range max(len(p.stages), 1) {
		steps := filter(p.wanted, func(s *step) bool { return s.stage() == stage })
		if err := r.applyAll(ctx, p, steps); err != nil {
			return err
		}
		applied := release.Event{Type: release.EventApplied}
		if stage < len(p.stages) {
			applied.Message = p.stages[stage]
		}
		r.Emit(ctx, applied)
		var rescue wait.Option
		if stage >= len(p.stages)-1 { // a post hook may count on every object being there
			rescue = r.rescueBy(p, &post)
		}
		if err := r.awaitReady(ctx, p, steps, rescue); err != nil {
			return err
		}
	}
	return r.runHooks(ctx, p, post)
}

// applyAll applies the steps tier by tier. A failure ends it after the tier in which it happened.
func (r *run) applyAll(ctx context.Context, p *plan, steps []*step) error {
	apply := func(s *step) error { return r.apply(ctx, p, s) }
	steps = filter(steps, (*step).pending)
	var blocked []*step
	for tier := range TierCount {
		batch := inTier(steps, tier)
		if tier == TierCustom && len(blocked) == 0 {
			if err := r.awaitWebhooks(ctx, p, batch); err != nil {
				return err
			}
		}
		var displaced []*step
		for _, s := range batch {
			displaced = append(displaced, filter(s.displaces, func(old *step) bool { return !slices.Contains(displaced, old) })...)
		}
		if err := r.removeAll(ctx, p, displaced); err != nil {
			return err
		}
		// An object of an API that the release itself serves has to come after its APIService.
		late := func(s *step) bool { return s.resource.Resource == "" }
		blocked = append(blocked, filter(batch, late)...)
		aside, err := r.setAside(ctx, p, slices.DeleteFunc(batch, late), apply)
		if err != nil {
			return err
		}
		blocked = append(blocked, aside...)
		if tier == TierDefinitions {
			if err := r.awaitEstablished(ctx, inTier(steps, tier)); err != nil {
				return err
			}
		}
	}
	return r.unblock(ctx, p, blocked, apply)
}

// awaitEstablished waits for new CRDs even with waiting off, and by the default check whatever the caller's.
func (r *run) awaitEstablished(ctx context.Context, steps []*step) error {
	crds := filter(steps, func(s *step) bool { return is(s.Ref, kindCRD) && s.done && !s.modifies() })
	if len(crds) == 0 {
		return nil
	}
	return wait.New(r.cluster).Ready(ctx, written(crds)...)
}

func (r *run) awaitReady(ctx context.Context, p *plan, steps []*step, extra ...wait.Option) error {
	steps = filter(steps, func(s *step) bool { return s.live != nil && !s.want.home })
	if !r.Wait || len(steps) == 0 {
		return nil
	}
	if err := r.unstick(ctx, p, steps); err != nil {
		return err
	}
	return r.ready(ctx, p, steps, extra...)
}

func (r *run) ready(ctx context.Context, p *plan, steps []*step, extra ...wait.Option) error {
	err := r.Waiter(ctx, r.cluster, extra...).Ready(ctx, written(steps)...)
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	// The error quotes pods' logs, and pods know the live values, which for these are not the manifest's.
	const lastLook = 5 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLook)
	defer cancel()
	r.learnSecrets(ctx, filter(slices.Concat(p.wanted, p.hookSteps()), func(s *step) bool { return s.want.createOnly || hasEmptyValue(s.want) }))
	return err
}

// unstick helps StatefulSets past the pods of a revision that is being abandoned.
func (r *run) unstick(ctx context.Context, p *plan, steps []*step) error {
	sets := filter(steps, func(s *step) bool {
		abandons := p.Operation == release.OperationRollback || s.entry.Digest == ""
		return is(s.Ref, kindStatefulSet) && abandons && (s.modifies() || s.doubt || s.orphan)
	})
	return Each(ctx, r.Engine, sets, func(s *step) error {
		deleted, err := rollout.Unstick(ctx, r.cluster.Typed(), s.Ref.Namespace, s.Ref.Name)
		for _, pod := range deleted {
			r.warn(ctx, p, "%s: deleted pod %s, which was stuck on an abandoned revision", s.Ref, pod)
		}
		if apierrors.IsForbidden(err) {
			r.warn(ctx, p, "%s: cannot look for stuck pods: %v", s.Ref, err)
			return nil
		}
		return s.fail(err)
	})
}
