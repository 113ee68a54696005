package engine

import (
	"context"
	stderrors "errors"
	"fmt"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/release"
)

// inspect refines the plan where metadata was not enough to go by. It reads only what is about to change or is
// in doubt, so an unchanged release costs it no request.
func (r *run) inspect(ctx context.Context, p *plan) error {
	modified := filter(p.wanted, (*step).modifies)
	var autoscaled targets
	var g parallel.Group
	g.Go(func() (err error) {
		autoscaled, err = r.autoscaled(ctx, p, modified)
		return err
	})
	g.Go(func() error { return r.shieldClaims(ctx, filter(p.dropped, (*step).pending)) })
	if err := g.Wait(); err != nil {
		return err
	}
	if r.Diff && len(modified) > 0 { // another object's diff may repeat a value that is on its way out
		r.learnSecrets(ctx, filter(p.changes(), func(s *step) bool { return s.Action != release.ActionUnchanged || s.want.createOnly }))
	}
	var err error
	for _, definitions := range []bool{true, false} { // a resource's schema depends on whether its CRD is held
		err = stderrors.Join(err, Each(ctx, r.Engine, filter(modified, func(s *step) bool { return is(s.Ref, kindCRD) == definitions }), func(s *step) error {
			defer func() { s.whole = nil }()
			return s.fail(r.inspectChange(ctx, p, s, autoscaled))
		}))
	}
	for _, s := range p.wanted {
		if s.Action == release.ActionUnchanged && s.doubt && s.entry.Digest == "" {
			p.stale = true // settled once, rather than by two requests in every run
		}
		if r.Restart && rolls(s.Ref) && (s.modifies() || s.Action == release.ActionUnchanged) {
			s.restart, s.restartOnly = true, s.Action == release.ActionUnchanged
			if s.restartOnly {
				s.set(release.ActionUpdate, "its pods are restarted")
			}
		}
	}
	return stderrors.Join(err, r.shieldContainers(ctx, p, p.dropped), r.warnOfConverters(ctx, p), r.findDisplaced(ctx, p))
}

func (r *run) inspectChange(ctx context.Context, p *plan, s *step, autoscaled targets) error {
	if s.want.createOnly {
		return nil
	}
	if is(s.Ref, kindClaim) && p.Stored != nil {
		if err := r.inspectClaim(ctx, p, s); err != nil {
			return err
		}
	}
	if err := r.shareFields(s, autoscaled); err != nil {
		return err
	}
	if s.doubt {
		if err := r.probe(ctx, p, s); err != nil {
			return err
		}
		if p.Observe && apierrors.IsForbidden(s.verdict) {
			return errors.Wrap(s.verdict, "comparing it with its manifest takes a dry run")
		}
	}
	changed := s.entry.Digest != s.want.digest
	switch {
	case is(s.Ref, kindJob, kindPod):
		return r.inspectJob(ctx, p, s)
	case !s.modifies():
	case is(s.Ref, kindCRD) && changed && p.Stored != nil:
		s.Change = release.Change{Ref: s.Ref}
		s.set(release.ActionKeep, "a CRD stays at its newer form, since going back could lose data")
		s.held = true
	case is(s.Ref, kindCRD):
		return r.inspectCRD(ctx, p, s)
	case s.want.recreate == "always" && changed:
		return r.planRecreate(ctx, p, s, "its manifest changed, and asks to be recreated")
	case is(s.Ref, kindService):
		return r.inspectService(ctx, p, s)
	}
	return nil
}

func (r *run) whole(ctx context.Context, s *step) (t tree, err error) {
	if s.whole == nil {
		s.whole, err = r.getWhole(ctx, s.Ref, s.version())
	}
	return s.whole, err
}

func (r *run) inspectCRD(ctx context.Context, p *plan, s *step) error {
	live, err := r.whole(ctx, s)
	if err != nil || live == nil {
		return err
	}
	warnings, err := checkCRD(live, s.want.tree())
	for _, w := range warnings {
		p.warn("%s: %s", s.Ref, w)
	}
	return err
}

// inspectClaim lets a rollback through after a claim has grown, since none can shrink.
func (r *run) inspectClaim(ctx context.Context, p *plan, s *step) error {
	live, err := r.whole(ctx, s)
	path := fields.Names("spec", "resources", "requests", "storage")
	size := func(t tree) *resource.Quantity {
		value, _ := fields.Get(t, path)
		quantity, _ := resource.ParseQuantity(fmt.Sprint(value)) // the server has accepted both
		return &quantity
	}
	if err == nil && size(live).Cmp(*size(s.want.tree())) > 0 {
		s.leave = append(s.leave, path)
		p.warn("%s stays at %s: a claim cannot shrink", s.Ref, size(live))
	}
	return err
}

// inspectJob lets a finished Job or Pod be replaced, and gives one that failed in an earlier attempt another go:
// otherwise running the same call again could never succeed.
func (r *run) inspectJob(ctx context.Context, p *plan, s *step) error {
	live, err := r.whole(ctx, s)
	if err != nil {
		return err
	}
	has := func(condition string) bool {
		return slices.ContainsFunc(items(live, "status", "conditions"), func(c tree) bool {
			return text(c, "type") == condition && text(c, "status") == "True"
		})
	}
	failed := has("Failed") || has("FailureTarget") || text(live, "status", "phase") == "Failed"
	s.mayRecreate = s.mayRecreate || failed || has("Complete") || text(live, "status", "phase") == "Succeeded"
	switch {
	case failed && s.entry.Digest == "" && !p.Observe:
		return r.planRecreate(ctx, p, s, "it failed in an earlier attempt")
	case s.modifies() && s.want.recreate == "always" && s.entry.Digest != s.want.digest:
		return r.planRecreate(ctx, p, s, "its manifest changed, and asks to be recreated")
	}
	return nil
}
