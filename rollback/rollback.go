// Package rollback returns a release, or a single workload, to an earlier revision.
package rollback

import (
	"context"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/handle"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// Previous stands for the revision before the current one. For a release that is the last good revision if the
// newest is not good, and otherwise the good one before the newest. If the newest is itself a rollback to
// Previous there is nothing to do, so a repeated call does not toggle back.
const Previous = 0

// Option is any davit.Option or davit.ApplyOption.
type Option interface{ opt.Rollback }

// Rollbacker rolls back releases and workloads. It is safe for concurrent use.
type Rollbacker struct {
	engine   *engine.Engine
	settings opt.Settings
}

// New returns a Rollbacker whose calls start from the given options.
func New(c *davit.Client, defaults ...Option) *Rollbacker {
	e := handle.Engine(c)
	return &Rollbacker{engine: e, settings: opt.With(e.Defaults, defaults...)}
}

// Rollback deploys the objects and values of an earlier revision as a new one. CRDs stay at their newer form.
func (r *Rollbacker) Rollback(ctx context.Context, key release.Key, revision int, opts ...Option) (*release.Result, error) {
	return r.engine.Run(ctx, engine.Request{
		Key: key, Operation: release.OperationRollback, Settings: opt.With(r.settings, opts...),
		Choose: func(history record.Release) (plan.Target, error) {
			stored, err := history.RollbackTarget(key, revision)
			return plan.Target{Operation: release.OperationRollback, Stored: stored, Undo: revision == Previous}, err
		},
	})
}
