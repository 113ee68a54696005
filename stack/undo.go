package stack

import (
	"context"
	stderrors "errors"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// fail records a failed run, and undoes it if it is atomic. If ctx has ended, nothing more is written but the record.
func (r *run) fail(ctx context.Context, j *journal, cause error) error {
	if lost := j.lock.Lost(); lost != nil && !errors.Is(cause, lost) {
		return stderrors.Join(lost, cause)
	} else if lost != nil || j.revision.Number == 0 {
		return cause
	}
	if err := j.recordFailure(ctx, cause); err != nil {
		return stderrors.Join(cause, err)
	}
	if ctx.Err() != nil || !r.atomic() {
		return cause
	}
	r.Emit(ctx, release.Event{Type: release.EventRollingBack, Err: cause})
	err := r.undo(ctx, r.state.Layout(&j.revision), j.baseRevision != j.revision.Number-1)
	if err == nil {
		err = j.recordUndo(ctx)
	}
	return &release.RollbackError{Err: cause, Revision: j.baseRevision, RollbackErr: err}
}

// undo returns the releases that the run has changed to where they were, each before those that it needs. With
// continued, an earlier run may have changed any. The way back is neither refused nor asked about, and a failure on it
// stops only the removal of what that release needs.
func (r *run) undo(ctx context.Context, layout record.Layout, continued bool) error {
	p := r.newPass(layout.Environment)
	p.backwards, p.holders = true, slices.Clip(r.pass.holders)
	all := membersOf(layout.Members)
	for _, m := range all {
		forward := find(r.pass.members(), m.ID)
		involved := forward != nil && (forward.changed() || forward.gives())
		if m.bystander = m.recorded.Before == nil || (!continued && !involved); m.bystander {
			continue
		}
		if err := r.turnBack(ctx, layout, m, forward); err != nil {
			return err
		}
	}
	p.staying = reversed(all)
	p.holders = append(p.holders, p.members()...)
	// These plans only tell who wants what. Each release is planned again in its turn, which reports any failure.
	_ = walk(ctx, p.staying, always, func(m *member) error { return p.stage(ctx, m, m.cluster.api, false, nil) })
	p.sealed = true
	err := walk(ctx, p.staying, func(m, first *member) bool { return first.succeeded() || m.operation != release.OperationUninstall }, func(m *member) error {
		m.outcome = &ReleaseResult{ID: m.ID}
		// No hook can count on a release that has never been whole.
		m.settings.Hooks = m.settings.Hooks && m.found.Installed() != nil
		if err := p.restage(ctx, m); !errors.Is(err, errNotOurs) && (err != nil || !untouched(m.latest())) {
			m.outcome.Result, m.outcome.Err = p.finish(ctx, m, err)
		}
		return m.outcome.Err
	})
	p.letGo(ctx, p.staying)
	return err
}

// turnBack aims m at where it was before the run, in which it was forward unless that is nil.
func (r *run) turnBack(ctx context.Context, layout record.Layout, m, forward *member) error {
	recreated := object.Set{}
	if forward != nil {
		m.cluster, m.release = forward.cluster, forward.release
		if forward.outcome != nil && forward.outcome.Result != nil {
			for _, c := range forward.outcome.Result.Plan.Changes {
				recreated[c.Ref] = c.Action == release.ActionRecreate
			}
		}
	} else if err := r.locate(ctx, layout.Sites[m.Cluster], m, nil); err != nil {
		return err
	}
	err := r.configure(m)
	m.settings.Executing = opt.Executing{MaxHistory: m.settings.MaxHistory}
	m.release, m.settings.Approve, m.settings.Preflight, m.settings.Diff, m.settings.Wait = nil, nil, false, false, true
	m.toBefore(m.recorded.Before, recreated)
	return m.fail(err)
}

// untouched reports whether a release is where it was. Its drift is not the undoing's to mend, but what it has handed
// over is to be taken back.
func untouched(p *plan.Plan) bool {
	if p.Uninstalls() {
		return p.Idle()
	}
	return p.Scope < plan.Relabel && !slices.ContainsFunc(p.Wanted, func(s plan.Step) bool { return s.Action == release.ActionAdopt })
}
