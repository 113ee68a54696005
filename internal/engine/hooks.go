package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// hooksOf returns the steps of the operation's "pre-" or "post-" hooks, in order.
func (p *plan) hooksOf(when string, newStep func(*object) *step) (steps []*step) {
	phase := manifest.Phase(when + string(p.Operation))
	for _, h := range p.hooks {
		if slices.Contains(h.hook.Phases, phase) {
			s := newStep(h)
			s.Phase = phase
			steps = append(steps, s)
		}
	}
	slices.SortStableFunc(steps, func(a, b *step) int { return cmp.Compare(a.want.hook.Weight, b.want.hook.Weight) })
	return steps
}

// runHooks runs one phase. Hooks that succeeded are deleted only at its end, since later ones may need them.
func (r *run) runHooks(ctx context.Context, p *plan, hooks []*step) error {
	var failure error
	var spent []*step
	for _, s := range hooks {
		r.Emit(ctx, release.Event{Type: release.EventHookStarted, Ref: s.Ref, Message: string(s.Phase)})
		failure = s.fail(errors.Wrapf(r.runHook(ctx, p, s), "%s hook", s.Phase))
		r.Emit(ctx, release.Event{Type: release.EventHookFinished, Ref: s.Ref, Message: string(s.Phase), Err: failure})
		policy := manifest.DeleteOnSuccess
		if failure != nil {
			policy = manifest.DeleteOnFailure
		}
		if slices.Contains(s.want.hook.Delete, policy) && p.twinOf(s) == nil && s.attempted {
			spent = append(spent, s)
		}
		if failure != nil {
			break
		}
	}
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) { // a hook that timed out has failed too
		var cancel context.CancelFunc
		ctx, cancel = r.lock.Finishing(ctx)
		defer cancel()
	}
	if ctx.Err() != nil {
		return cmp.Or(failure, context.Cause(ctx))
	}
	return stderrors.Join(failure, Each(ctx, r.Engine, spent, func(s *step) error {
		spared, err := r.remove(ctx, s)
		if err == nil && spared == "" {
			s.live = nil
		}
		return s.fail(err)
	}))
}

// twinOf returns the wanted object that has the same identity as a hook. Charts do that to have it early.
func (p *plan) twinOf(hook *step) *step {
	if twin := p.steps[hook.Ref]; twin != nil && twin.want != nil {
		return twin
	}
	return nil
}

func (r *run) runHook(ctx context.Context, p *plan, s *step) error {
	if err := r.awaitKind(ctx, s); err != nil {
		return err
	}
	if err := r.recheck(ctx, s); err != nil {
		return err
	}
	twin := p.twinOf(s)
	// What an earlier run left is replaced. What may not be deleted is applied over.
	if action := s.Action; usable(s.live) && twin == nil && !s.want.createOnly && (action != release.ActionAdopt || is(s.Ref, kindJob, kindPod)) {
		if s.Action = release.ActionRecreate; r.spare(s) == "" {
			if err := r.clearAway(ctx, s); err != nil {
				return err
			}
		}
		s.Action = action
	}
	if err := r.pastOwnWebhooks(ctx, p, []*step{s}, func(s *step) error { return r.apply(ctx, p, s) }); err != nil {
		var named *release.ObjectError
		if errors.As(err, &named) && named.Ref == s.Ref {
			return named.Err // the caller names the hook
		}
		return err
	}
	if twin != nil && !twin.done {
		if twin.live = s.live; twin.Action == release.ActionUnchanged {
			twin.set(release.ActionUpdate, "a hook of the same name has changed it")
		}
	}
	if !is(s.Ref, kindJob, kindPod, kindCRD) {
		return nil
	}
	return r.ready(ctx, p, []*step{s}, wait.WithCompletion(true))
}

// rescueBy returns the option by which a wait runs a chart's post-install hooks for pods that are stuck, and takes them
// out of post. Helm does not wait by default, so a chart's pods may need what those hooks do.
func (r *run) rescueBy(p *plan, post *[]*step) wait.Option {
	early := func(s *step) bool { return s.Phase == manifest.PostInstall && s.want.hook.SelfContained }
	hooks := filter(*post, early)
	if len(hooks) == 0 {
		return nil
	}
	return wait.WithRescue(func(ctx context.Context, stuck []wait.Status) error {
		names := make([]string, len(stuck))
		for i, s := range stuck {
			names[i] = s.Ref.String()
		}
		r.warn(ctx, p, "the chart's post-install hooks run before the release is ready, since they may be what it is stuck on: %s", strings.Join(names, ", "))
		*post = filter(*post, func(s *step) bool { return !early(s) })
		return r.runHooks(ctx, p, hooks)
	})
}
