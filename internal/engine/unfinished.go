package engine

import (
	"cmp"
	"context"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// unfinished returns the job that has to be done before a source is rendered, if there is one. It is a plan of its own,
// which a dry run shows in place of the one that cannot be made yet.
func (r *run) unfinished(ctx context.Context, head *record.Head[record.Release]) (j *job, err error) {
	target, err := r.choose(head.State)
	if err != nil || target.Source == nil || !r.planning.MayChange(cmp.Or(head.State.Current(), &record.Revision{}).Owner) {
		return nil, err
	}
	err = r.Bound(ctx, func(ctx context.Context) error {
		p, err := plan.Unfinished(ctx, r.env, head, target.Operation, r.planning)
		if p != nil {
			j = newJob(r.Session, r.env, p, 0)
		}
		return err
	})
	return j, err
}

// finish does that job. An object that the server will not take as it is must not hold up the run that mends it.
func (r *run) finish(ctx context.Context, j *job, lock *record.Lock[record.Release]) error {
	if err := j.approve(ctx); err != nil {
		r.job = j
		return err
	}
	j.api = j.api.Writing(r.fence(lock))
	defer func() { r.changed = r.changed || j.wrote.Load() }()
	return r.Bound(ctx, func(ctx context.Context) error {
		return j.each(ctx, j.wanted, func(t *task) error {
			err := j.apply(ctx, t)
			if refusal := apiserver.RefusalOf(err); refusal.Missing || refusal.Cause == apiserver.Denied || errors.Is(err, release.ErrInvalid) {
				r.Warn(ctx, "%s cannot be made again, so a source that looks it up finds nothing: %v", t.Ref, r.Mask.Error(err))
				return nil
			}
			return errors.WithMessage(err, "finishing the replacement that the last run began")
		})
	})
}
