package engine

import (
	"context"
	"slices"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// deploy runs the hooks, the stages and the tests. Pruning is not part of it, since a release is deployed even if that fails.
func (j *job) deploy(ctx context.Context) error {
	if j.plan.Operation == release.OperationTest {
		return j.runTests(ctx)
	}
	// Namespaces go first whatever their stage, and a new CRD can do no harm ahead of the hooks.
	needs := j.neededBy(j.pre)
	early := plan.Filter(j.wanted, func(t *task) bool {
		return needs.Has(t.Ref) || (t.Action == release.ActionCreate && t.Is(object.Namespace, object.CRD) && (len(j.pre) > 0 || (t.Is(object.Namespace) && t.Stage() > 0)))
	})
	if err := j.applyAll(ctx, early); err != nil {
		return err
	}
	if err := j.runHooks(ctx, j.pre); err != nil {
		return err
	}
	stages, post := j.plan.Rendering.Stages, plan.Filter(j.post, func(t *task) bool { return !t.isTest() })
	if len(stages) == 0 {
		stages = []string{""}
	}
	for stage, name := range stages {
		tasks := plan.Filter(j.wanted, func(t *task) bool { return t.Stage() == stage })
		if err := j.applyAll(ctx, tasks); err != nil {
			return err
		}
		j.Emit(ctx, release.Event{Type: release.EventApplied, Message: name})
		var rescue wait.Option
		if stage == len(stages)-1 { // a post hook may count on every object being there
			rescue = j.rescueBy(&post)
		}
		if err := j.awaitReady(ctx, tasks, rescue); err != nil {
			return err
		}
	}
	if err := j.runHooks(ctx, post); err != nil {
		return err
	}
	return j.runTests(ctx)
}

// applyAll applies the tasks tier by tier. A failure ends it after the tier in which it happened.
func (j *job) applyAll(ctx context.Context, tasks []*task) error {
	apply := func(t *task) error { return j.apply(ctx, t) }
	tasks = plan.Filter(tasks, (*task).pending)
	var blocked []*task
	for tier := range object.TierCount {
		batch := inTier(tasks, tier)
		if tier == object.TierCustom && len(blocked) == 0 {
			if err := j.awaitWebhooks(ctx, batch); err != nil {
				return err
			}
		}
		displaced := plan.Filter(j.dropped, func(old *task) bool {
			return old.Is(object.Service) && slices.ContainsFunc(batch, func(t *task) bool { return slices.Contains(t.Displaces, old.Ref) })
		})
		if err := j.removeAll(ctx, displaced); err != nil {
			return err
		}
		// An object of an API that the release itself serves has to come after its APIService.
		late := func(t *task) bool { return t.Resource.Resource == "" }
		blocked = append(blocked, plan.Filter(batch, late)...)
		aside, err := j.setAside(ctx, slices.DeleteFunc(batch, late), apply)
		if blocked = append(blocked, aside...); err == nil && tier == object.TierDefinitions {
			err = j.awaitEstablished(ctx, inTier(tasks, tier))
		}
		if err != nil {
			return err
		}
	}
	return j.unblock(ctx, blocked, apply)
}

// dismantle runs an uninstall's hooks and deletions, all but that of the release's own namespace. It records that
// hooks have run before what they need is deleted.
func (j *job) dismantle(ctx context.Context) error {
	runOnce := func(hooks []*task, reached record.Progress) error {
		if err := j.runHooks(ctx, hooks); err != nil || len(hooks) == 0 {
			return err
		}
		return j.journal.recordProgress(ctx, reached)
	}
	if err := runOnce(j.pre, record.Deleting); err != nil {
		return err
	}
	// The hooks that run go at the end, in place of what their earlier runs had left.
	hooks := map[kube.Ref]*task{}
	for _, h := range j.hooks() {
		hooks[h.Ref] = h
	}
	tasks := plan.Filter(j.dropped, func(t *task) bool { return t.Ref != object.NamespaceRef(j.Key.Namespace) && hooks[t.Ref] == nil })
	if needs := j.neededBy(j.post); len(j.post) > 0 {
		if err := j.removeAll(ctx, plan.Filter(tasks, func(t *task) bool { return !needs.Has(t.Ref) && !t.Is(object.Namespace) })); err != nil {
			return err
		}
		if err := runOnce(j.post, record.Finishing); err != nil {
			return err
		}
	}
	for _, h := range plan.Filter(j.hooks(), func(h *task) bool { return hooks[h.Ref] == h && h.Live != nil }) {
		tasks = append(tasks, &task{Step: plan.Doom(h.Step)})
	}
	return j.removeAll(ctx, tasks)
}
