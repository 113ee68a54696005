package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func (j *job) neededBy(hooks []*task) sets.Set[kube.Ref] {
	var objects []*object.Object
	for _, h := range hooks {
		objects = append(objects, h.Want)
	}
	return j.plan.Rendering.NeededBy(objects)
}

// runHooks runs one phase. Hooks that succeeded are deleted only at its end, since later ones may need them.
func (j *job) runHooks(ctx context.Context, hooks []*task) (failure error) {
	var spent []*task
	for _, t := range hooks {
		j.Emit(ctx, release.Event{Type: release.EventHookStarted, Ref: t.Ref, Message: string(t.Phase)})
		t.ran.Started, t.ran.Outcome = record.Now(), release.TestPassed
		failure = t.Fail(errors.Wrapf(j.runHook(ctx, t), "%s hook", t.Phase))
		t.ran.Finished = record.Now()
		j.Emit(ctx, release.Event{Type: release.EventHookFinished, Ref: t.Ref, Message: string(t.Phase), Err: failure})
		policy := manifest.DeleteOnSuccess
		if failure != nil {
			policy, t.ran.Outcome = manifest.DeleteOnFailure, release.TestFailed
		}
		if slices.Contains(t.Want.Hook.Delete, policy) && j.twinOf(t) == nil && t.attempted {
			spent = append(spent, t)
		}
		if failure != nil {
			break
		}
	}
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) { // a hook that timed out has failed too
		var cancel context.CancelFunc
		ctx, cancel = j.journal.lock.Finishing(ctx)
		defer cancel()
	}
	if ctx.Err() != nil {
		return cmp.Or(failure, context.Cause(ctx))
	}
	return stderrors.Join(failure, j.each(ctx, spent, func(t *task) error {
		spared, err := j.remove(ctx, t)
		if err == nil && spared == "" {
			t.Live = nil
		}
		return err
	}))
}

// twinOf returns the wanted object that has the same identity as a hook. Charts do that to have it early.
func (j *job) twinOf(hook *task) *task {
	if twin := j.byRef[hook.Ref]; twin != nil && twin.Want != nil {
		return twin
	}
	return nil
}

func (j *job) runHook(ctx context.Context, t *task) error {
	if err := j.awaitKind(ctx, t); err != nil {
		return err
	}
	if err := j.recheck(ctx, t); err != nil {
		return err
	}
	twin := j.twinOf(t)
	// What an earlier run left is replaced. What may not be deleted is applied over.
	if action := t.Action; object.Usable(t.Live) && twin == nil && !t.Want.CreateOnly && (action != release.ActionAdopt || t.Is(object.Job, object.Pod)) {
		if t.Action = release.ActionRecreate; j.plan.Spare(&t.Step) == "" {
			if err := j.clearAway(ctx, t); err != nil {
				return err
			}
		}
		t.Action = action
	}
	if err := j.pastOwnWebhooks(ctx, []*task{t}, func(t *task) error { return j.apply(ctx, t) }); err != nil {
		if named := (*release.ObjectError)(nil); errors.As(err, &named) && named.Ref == t.Ref {
			return named.Err // the caller names the hook
		}
		return err
	}
	if twin != nil && !twin.done {
		if twin.Live = t.Live; twin.Action == release.ActionUnchanged {
			twin.Set(release.ActionUpdate, "a hook of the same name has changed it")
		}
	}
	if !t.Is(object.Job, object.Pod, object.CRD) {
		return nil
	}
	return j.withLogs(ctx, t, func() error { return j.ready(ctx, []*task{t}, wait.WithCompletion(true)) })
}

// rescueBy returns the option by which a wait runs a chart's post-install hooks for pods that are stuck, and takes them
// out of post. Helm does not wait by default, so a chart's pods may need what those hooks do.
func (j *job) rescueBy(post *[]*task) wait.Option {
	early := func(t *task) bool { return t.Phase == manifest.PostInstall && t.Want.Hook.SelfContained }
	hooks := plan.Filter(*post, early)
	if len(hooks) == 0 {
		return nil
	}
	return wait.WithRescue(func(ctx context.Context, stuck []wait.Status) error {
		names := make([]string, len(stuck))
		for i, s := range stuck {
			names[i] = s.Ref.String()
		}
		j.Warn(ctx, "the chart's post-install hooks run before the release is ready, since they may be what it is stuck on: %s", strings.Join(names, ", "))
		*post = plan.Filter(*post, func(t *task) bool { return !early(t) })
		return j.runHooks(ctx, hooks)
	})
}
