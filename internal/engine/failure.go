package engine

import (
	"context"
	stderrors "errors"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// fail records a failed run, and cleans up or rolls back if asked to. ctx is the caller's, so each of those has
// a fresh budget; if it has ended, nothing more is written but the record.
func (r *run) fail(ctx context.Context, p *plan, cause error) error {
	if lost := r.lock.Lost(); lost != nil {
		if errors.Is(cause, lost) {
			return cause
		}
		return stderrors.Join(lost, cause)
	}
	if !p.recorded {
		return cause
	}
	if err := r.recordFailure(ctx, p, cause); err != nil {
		return stderrors.Join(cause, err)
	}
	installed := p.state.Installed()
	switch {
	case ctx.Err() != nil || p.uninstalls():
		return cause
	case r.Atomic && installed != nil:
		r.Emit(ctx, release.Event{Type: release.EventRollingBack, Err: cause})
		return &release.RollbackError{Err: cause, Revision: installed.Number, RollbackErr: r.rollBack(ctx, p)}
	case r.Atomic:
		r.Emit(ctx, release.Event{Type: release.EventRollingBack, Err: cause})
		err := r.cleanUp(ctx, p)
		if err == nil && len(p.state.Revisions) == 1 && p.number == 1 {
			err = r.lock.Save(ctx, record.Release{})
		}
		return &release.RollbackError{Err: cause, RollbackErr: err}
	case r.CleanupOnFailure:
		return stderrors.Join(cause, errors.Wrap(r.cleanUp(ctx, p), "cleaning up"))
	}
	return cause
}

// cleanUp deletes what this run created, through the same guards as any deletion.
func (r *run) cleanUp(ctx context.Context, p *plan) error {
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	created := filter(slices.Concat(p.wanted, p.hookSteps()), func(s *step) bool {
		return s.Action == release.ActionCreate && s.attempted && (s.Phase == "" || (p.twinOf(s) == nil && s.cleared))
	})
	// A write that failed may have landed all the same.
	if err := Each(ctx, r.Engine, filter(created, func(s *step) bool { return !s.done }), func(s *step) error { return s.fail(r.refresh(ctx, s)) }); err != nil {
		return err
	}
	undo := &plan{rendering: &rendering{}, steps: map[kube.Ref]*step{}}
	for _, s := range slices.Concat(p.wanted, p.hookSteps()) {
		switch {
		case s.live == nil || undo.steps[s.Ref] != nil:
		case slices.Contains(created, s):
			undo.steps[s.Ref] = doom(s)
			undo.dropped = append(undo.dropped, undo.steps[s.Ref])
			r.decideDropped(undo.steps[s.Ref], "")
		default: // it stays, and so must its namespace and CRD
			undo.wanted = append(undo.wanted, &step{Change: release.Change{Ref: s.Ref, Action: release.ActionUnchanged}, resource: s.resource, want: s.want})
		}
	}
	undo.noteArrivals(undo.dropped)
	err := r.shieldClaims(ctx, filter(undo.dropped, (*step).pending))
	if err == nil {
		err = r.shieldContainers(ctx, undo, undo.dropped)
	}
	if err == nil {
		err = r.removeAll(ctx, undo, undo.dropped)
	}
	for _, s := range filter(undo.dropped, func(s *step) bool { return s.Action == release.ActionKeep }) {
		r.warn(ctx, p, "%s was created by the failed run, and is kept: %s", s.Ref, s.Reason)
	}
	return err
}

// rollBack returns to the last good revision under the same lock, so that nobody gets in between.
func (r *run) rollBack(ctx context.Context, failed *plan) error {
	settings := *r.Settings
	// The way back must not be refused, nor asked about again.
	settings.Atomic, settings.CleanupOnFailure, settings.Preflight, settings.Diff, settings.SkipCRDs = false, false, false, false, false
	settings.Approve, settings.PlanDigest, settings.BeforeWrite = nil, "", nil
	settings.Description, settings.Labels, settings.Annotations = "", nil, nil
	back := &run{
		Engine: r.Engine, Reporter: r.Reporter, rules: rules{identity: r.identity, Settings: &settings}, lock: r.lock, recreated: refSet{},
		choose: func(state record.Release) (Target, error) {
			return Target{Operation: release.OperationRollback, Stored: state.Installed(), Undo: true}, nil
		},
	}
	for _, s := range failed.wanted {
		back.recreated[s.Ref] = s.Action == release.ActionRecreate
	}
	if err := back.discover(ctx); err != nil {
		return err
	}
	_, err := back.locked(ctx, nil)
	return err
}
