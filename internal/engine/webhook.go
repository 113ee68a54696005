package engine

import (
	"context"
	stderrors "errors"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// awaitWebhooks waits for the workloads of the release's webhooks that the custom resources will go through.
func (j *job) awaitWebhooks(ctx context.Context, resources []*task) error {
	if !j.Wait || len(resources) == 0 {
		return nil
	}
	rendering, services := j.plan.Rendering, object.Set{}
	hooks := rendering.Webhooks()
	for _, t := range resources {
		if def := rendering.CRDs[t.Ref.GroupKind()]; def != nil {
			services[def.Converter] = true
		}
		for _, w := range plan.Filter(hooks, func(w object.Webhook) bool { return w.Intercepts(t.Resource) }) {
			services[w.Service] = true
		}
	}
	var backers []kube.Ref
	for service := range services {
		backers = append(backers, rendering.Backers(service)...)
	}
	return j.awaitReady(ctx, plan.Filter(j.wanted, func(t *task) bool { return !t.pending() && slices.Contains(backers, t.Ref) }))
}

// setAside calls do for each task, and returns those that one of the release's own webhooks stood in the way of.
func (j *job) setAside(ctx context.Context, tasks []*task, do func(*task) error) (blocked []*task, err error) {
	var mu sync.Mutex
	err = j.each(ctx, tasks, func(t *task) error {
		if err := do(t); !j.webhooks.Block(ctx, err) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		blocked = append(blocked, t)
		return nil
	})
	return blocked, err
}

// unblock brings the release's webhook configurations to their wanted state ahead of their turn, and then
// insists on the blocked tasks. This is how the upgrade that mends a broken fail-closed webhook gets through.
func (j *job) unblock(ctx context.Context, blocked []*task, do func(*task) error) error {
	if len(blocked) == 0 {
		return nil
	}
	err := j.each(ctx, plan.Filter(j.changes(), func(t *task) bool { return object.IsWebhookConfig(t.Ref) && t.pending() }), func(t *task) error {
		if t.Action == release.ActionDelete {
			return j.prune(ctx, t)
		}
		return j.apply(ctx, t)
	})
	for tier := object.Tier(0); tier < object.TierCount && err == nil; tier++ {
		if tier == object.TierCustom && blocked[0].Action != release.ActionDelete {
			err = j.awaitWebhooks(ctx, inTier(blocked, tier))
		}
		// One that does not answer is waited for. One that denies may only not have been replaced yet.
		began := time.Now()
		again := func(err error) bool {
			return j.webhooks.Block(ctx, err) && (apiserver.RefusalOf(err).Cause != apiserver.Denied || time.Since(began) < apiserver.SettleTime)
		}
		err = stderrors.Join(err, j.each(ctx, inTier(blocked, tier), func(t *task) error { return retry.While(ctx, again, func() error { return do(t) }) }))
	}
	return err
}

// pastOwnWebhooks calls do for each task, and gets those that the release's own webhooks block through.
func (j *job) pastOwnWebhooks(ctx context.Context, tasks []*task, do func(*task) error) error {
	blocked, err := j.setAside(ctx, tasks, do)
	return stderrors.Join(err, j.unblock(ctx, blocked, do))
}
