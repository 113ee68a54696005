package stack

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// History returns a stack's revisions, oldest first. Like every query, it gives release.ErrNotFound if there is no stack.
func (s *Stacker) History(ctx context.Context, key release.Key) ([]Revision, error) {
	r, err := s.read(ctx, key)
	if err != nil {
		return nil, err
	}
	var history []Revision
	for _, rev := range r.state.Revisions {
		history = append(history, revisionOf(key, r.state, &rev))
	}
	return history, nil
}

// Status returns the stack's newest revision, and the readiness of each release's objects now. A release that cannot be
// read is named in the error, and the others are still returned.
func (s *Stacker) Status(ctx context.Context, key release.Key) (*Status, error) {
	r, err := s.read(ctx, key)
	if err != nil {
		return nil, err
	}
	status := &Status{Stack: revisionOf(key, r.state, r.state.Newest())}
	for _, m := range status.Stack.Releases {
		status.Releases = append(status.Releases, ReleaseStatus{ID: m.ID, Objects: []wait.Status{}})
	}
	members, err := r.each(ctx, func(i int, m *member, e *engine.Engine) error {
		history, err := e.History(ctx, m.Key())
		if errors.Is(err, release.ErrNotFound) && !errors.Is(err, release.ErrDamaged) {
			return nil
		} else if err != nil {
			return err
		}
		objects, err := e.Status(ctx, m.Key())
		status.Releases[i].Release, status.Releases[i].Objects = history[len(history)-1], append(status.Releases[i].Objects, objects...)
		return err
	})
	hasCauses := func(r ReleaseStatus) bool {
		return slices.ContainsFunc(r.Objects, func(o wait.Status) bool { return len(o.Causes) > 0 })
	}
	if slices.ContainsFunc(status.Releases, hasCauses) {
		r.learn(ctx, members)
		for i := range status.Releases {
			status.Releases[i].Objects = r.Mask.Statuses(status.Releases[i].Objects)
		}
	}
	return status, err
}

// Drift compares each release with its deployed revision, as davit.Client.Drift does. The plan is Empty if nothing has
// drifted. A release that cannot be compared is named in the error, and the others are still returned.
func (s *Stacker) Drift(ctx context.Context, key release.Key) (*Plan, error) {
	r, err := s.read(ctx, key)
	if err != nil {
		return nil, err
	}
	drift := &Plan{Releases: []ReleasePlan{}}
	for _, m := range r.state.Layout(r.state.Newest()).Members {
		drift.Releases = append(drift.Releases, ReleasePlan{ID: ID(m.MemberID)})
	}
	members, err := r.each(ctx, func(i int, m *member, e *engine.Engine) (err error) {
		drift.Releases[i].Plan, err = e.Drift(ctx, m.Key())
		if err != nil {
			return err
		}
		return r.Bound(ctx, func(ctx context.Context) error {
			head, err := e.Releases().Head(ctx, m.Key())
			if err == nil && head.State.Installed() != nil && (head.State.Installed().Digest != m.recorded.Digest || !ours(head.State, r.owner())) {
				r.Warn(ctx, "release %s was changed outside the stack, and is compared with its own revision %d", m, head.State.Installed().Number)
			}
			return err
		})
	})
	if drift.Warnings = r.Warnings(); !drift.Empty() {
		r.learn(ctx, members)
		for _, part := range drift.Releases {
			r.hide(part.Plan)
		}
	}
	return drift, err
}

// read begins a query.
func (s *Stacker) read(ctx context.Context, key release.Key) (*run, error) {
	r := s.begin(key, "", nil)
	if r.Call = silent(r.Call); r.refusal != nil {
		return nil, r.refusal
	}
	head, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	if r.state = head.State; r.state.Newest() == nil {
		return nil, noStack(key)
	}
	return r, nil
}

// each calls f for the releases of the newest revision in parallel, with their places in it, and returns them.
func (r *run) each(ctx context.Context, f func(i int, m *member, e *engine.Engine) error) ([]*member, error) {
	layout := r.state.Layout(r.state.Newest())
	members, places := membersOf(layout.Members), map[*member]int{}
	for i, m := range members {
		places[m] = i
	}
	return members, parallel.Each(ctx, r.settings.Concurrency, members, func(m *member) error {
		if err := r.locate(ctx, layout.Sites[m.Cluster], m, nil); err != nil {
			return err
		}
		return m.fail(f(places[m], m, m.cluster.engine))
	})
}
