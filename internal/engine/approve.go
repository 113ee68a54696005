package engine

import (
	"context"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/release"
)

func (r *run) approve(ctx context.Context, p *plan) error {
	if p.approved {
		return nil
	}
	if err := r.preflight(ctx, p); err != nil {
		return err
	}
	r.seal(p)
	if err := Approve(ctx, r.Settings, p.planDigest, func() *release.Plan { return r.report(p) }); err != nil {
		return err
	}
	p.approved = true
	r.announce(ctx, p)
	return nil
}

// Approve holds a plan against the digest that the caller has reviewed, and then asks the caller's function.
// plan is called only if there is one to ask.
func Approve(ctx context.Context, s *opt.Settings, digest string, plan func() *release.Plan) error {
	if s.PlanDigest != "" && s.PlanDigest != digest {
		return errors.Wrapf(release.ErrPlanChanged, "its digest is %s, not %s", digest, s.PlanDigest)
	}
	if s.Approve == nil {
		return nil
	}
	return errors.WithMessage(s.Approve(ctx, plan()), "the plan was not approved")
}
