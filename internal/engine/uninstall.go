package engine

import (
	"context"
	"slices"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// dismantle runs an uninstall's hooks and deletions, all but that of the release's own namespace.
func (r *run) dismantle(ctx context.Context, p *plan) error {
	if err := r.runOnce(ctx, p, p.pre, record.Deleting); err != nil {
		return err
	}
	steps := filter(p.dropped, func(s *step) bool { return s.Ref != namespaceRef(r.key.Namespace) })
	// The hooks that run go at the end, in place of what their earlier runs had left.
	for _, h := range p.hookSteps() {
		steps = slices.DeleteFunc(steps, func(s *step) bool { return s.Ref == h.Ref })
	}
	if len(p.post) > 0 {
		needs := p.neededBy(p.post)
		if err := r.removeAll(ctx, p, filter(steps, func(s *step) bool { return !needs.Has(s.Ref) && !is(s.Ref, kindNamespace) })); err != nil {
			return err
		}
		if err := r.runOnce(ctx, p, p.post, record.Finishing); err != nil {
			return err
		}
	}
	for _, h := range p.hookSteps() {
		steps = slices.DeleteFunc(steps, func(s *step) bool { return s.Ref == h.Ref })
		if h.live != nil {
			steps = append(steps, doom(h))
		}
	}
	return r.removeAll(ctx, p, steps)
}

// runOnce records that hooks have run, before what they need is deleted.
func (r *run) runOnce(ctx context.Context, p *plan, hooks []*step, reached record.Progress) error {
	if err := r.runHooks(ctx, p, hooks); err != nil || len(hooks) == 0 {
		return err
	}
	p.revision.Progress = reached
	return r.save(ctx, p, p.state.With(p.revision))
}

// doom returns a step that deletes the object which s has made.
func doom(s *step) *step {
	entry := s.entry
	entry.Stage, entry.Keep, entry.Hook = s.stage(), s.want.keep, s.Phase != ""
	return &step{Change: release.Change{Ref: s.Ref, Action: release.ActionDelete, Phase: s.Phase}, resource: s.resource, entry: entry, live: s.live}
}
