package stack

import (
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// toApply returns the pass that brings the stack to what is wanted.
func (r *run) toApply(ctx context.Context, want Stack) (*pass, error) {
	members, err := want.members(r.Key.Namespace, r.selectors)
	if err != nil {
		return nil, err
	}
	p := r.newPass(want.Environment)
	p.staying = members
	if err := r.clusters.place(ctx, p.members()); err != nil {
		return nil, err
	}
	for _, m := range p.members() {
		if err := r.configure(m); err != nil {
			return nil, m.fail(err)
		}
		m.toSource()
	}
	return p, p.reconcile(ctx)
}

// toRevision returns the pass that brings the stack back to one of its revisions.
func (r *run) toRevision(ctx context.Context, number int) (*pass, error) {
	switch {
	case r.state.Newest() == nil:
		return nil, noStack(r.Key)
	case number > 0 && r.state.Revision(number) == nil:
		return nil, errs.New(release.ErrNotFound, "the stack's history has no revision %d", number)
	}
	rev, err := r.state.RollbackTarget(r.Key, number)
	if err != nil {
		return nil, err
	}
	layout := r.state.Layout(rev)
	p := r.newPass(layout.Environment)
	p.rolledBackTo, p.undo = rev.Number, number == 0
	members := membersOf(plan.Filter(layout.Members, func(m record.Member) bool { return !m.Leaving && m.Revision > 0 }))
	if len(members) == 0 {
		return nil, errs.Invalid("revision %d has no release that was deployed: uninstall the stack to remove everything", rev.Number)
	}
	for _, m := range members {
		site := layout.Sites[m.Cluster]
		m.Cluster = nameOf(site, m.Cluster, r.state.Layout(r.state.Newest()))
		if err := r.locate(ctx, site, m, nil); err != nil {
			return nil, err
		}
		if err := r.configure(m); err != nil {
			return nil, m.fail(err)
		}
		copied, has := r.state.Copies[m.recorded.Digest]
		if has {
			m.settings.CreateNamespace, m.settings.Labels = true, copied.Labels
		}
		m.toRevision(m.recorded.Revision, m.recorded.Digest, sync.OnceValues(func() (*release.Release, error) {
			if !has {
				return nil, nil
			}
			return r.readCopy(ctx, m.Key(), copied)
		}))
		m.after, m.recorded = m.needs, record.Member{}
	}
	p.staying, _ = sorted(members)
	return p, p.reconcile(ctx)
}

// nameOf returns what a layout calls a cluster that once had the given name.
func nameOf(site record.Cluster, former string, layout record.Layout) string {
	for _, name := range slices.Concat([]string{former}, slices.Sorted(maps.Keys(layout.Sites))) {
		if now, known := layout.Sites[name]; known && now.Is(site) {
			return name
		}
	}
	return former
}

// toNothing returns the pass that removes every release.
func (r *run) toNothing(ctx context.Context) (*pass, error) {
	p := r.newPass(r.state.Layout(r.state.Newest()).Environment)
	return p, p.reconcile(ctx)
}

// membersOf returns a member for each recorded one, with the needs that are among them.
func membersOf(recorded []record.Member) (members []*member) {
	for _, m := range recorded {
		members = append(members, &member{ID: ID(m.MemberID), recorded: m, manner: m.Manner})
	}
	for _, m := range members {
		for _, id := range m.recorded.Needs {
			if need := find(members, ID(id)); need != nil {
				m.needs = append(m.needs, need)
			}
		}
	}
	return members
}

// reconcile holds the members that are to stay against the record, and adds those that have to leave.
func (p *pass) reconcile(ctx context.Context) error {
	layout := p.state.Layout(p.state.Newest())
	if err := p.checkTarget(ctx, layout); err != nil {
		return err
	}
	var gone []record.Member
	for _, recorded := range layout.Members {
		i := slices.IndexFunc(p.staying, func(m *member) bool {
			return m.Key() == ID(recorded.MemberID).Key() && (m.Cluster == recorded.Cluster || (!m.bystander && m.cluster.identity.Is(layout.Sites[recorded.Cluster])))
		})
		if i < 0 {
			gone = append(gone, recorded)
		} else if p.staying[i].recorded = recorded; p.staying[i].bystander {
			p.carried = append(p.carried, recorded)
		}
	}
	for _, old := range gone {
		i := slices.IndexFunc(p.members(), func(m *member) bool { return m.Key() == ID(old.MemberID).Key() && m.recorded.Name == "" })
		if i >= 0 && !old.Leaving && !p.confirmed {
			return errs.New(ErrTargetChanged, "release %s would move to cluster %s: confirm the target if that is meant", ID(old.MemberID), p.members()[i].cluster.label)
		}
	}
	if len(p.selectors) > 0 {
		p.carried = append(p.carried, gone...)
	} else if err := p.dismiss(ctx, layout, membersOf(gone)); err != nil {
		return err
	}
	return p.checkApart()
}

// checkApart refuses two releases that would share a record.
func (p *pass) checkApart() error {
	members := p.members()
	for i, m := range members {
		for _, o := range plan.Filter(members[:i], func(o *member) bool { return o.Key() == m.Key() }) {
			mine, theirs := m.cluster.engine.Defaults.Storage, o.cluster.engine.Defaults.Storage
			if m.cluster.site == o.cluster.site {
				return errs.Invalid("releases %s and %s are one, since their clusters are the same", o, m)
			} else if reflect.ValueOf(mine).Comparable() && mine == theirs {
				return errs.Invalid("releases %s and %s would share a record: rename one, remove the one before you add the other, or give each cluster its own storage", o, m)
			}
		}
	}
	return nil
}

// checkTarget refuses another environment or cluster than the recorded one, unless that is confirmed.
func (p *pass) checkTarget(ctx context.Context, layout record.Layout) error {
	if len(layout.Members) == 0 {
		return nil
	}
	var changes []error
	if layout.Environment != p.environment {
		changes = append(changes, errors.Errorf("the stack is of environment %q, not %q", layout.Environment, p.environment))
	}
	for _, name := range slices.Sorted(maps.Keys(layout.Sites)) {
		if name == "" || slices.ContainsFunc(p.members(), func(m *member) bool { return m.Cluster == name }) {
			c, err := p.clusters.get(ctx, name)
			if err != nil {
				return err
			}
			changes = append(changes, elsewhere(c, layout.Sites[name]))
		}
	}
	return p.confirm(ctx, stderrors.Join(changes...))
}

func elsewhere(c *cluster, recorded record.Cluster) error {
	if c.identity.Is(recorded) {
		return nil
	}
	return errors.Errorf("cluster %s is not the one that the stack has recorded, which was at %s", c.label, recorded.Server)
}

// confirm makes a warning of a change of the target that the caller has confirmed, and otherwise refuses it.
func (r *run) confirm(ctx context.Context, change error) error {
	if change != nil && !r.confirmed {
		return errs.Tag(ErrTargetChanged, fmt.Errorf("%w: confirm the target if that is meant", change))
	} else if change != nil {
		r.Warn(ctx, "%v", change)
	}
	return nil
}

// locate gives a recorded member its cluster. If its name leads nowhere any more, that of a known member may do.
func (r *run) locate(ctx context.Context, recorded record.Cluster, m *member, known []*member) (err error) {
	if m.cluster, err = r.clusters.get(ctx, m.Cluster); err == nil {
		return r.confirm(ctx, elsewhere(m.cluster, recorded))
	}
	for _, other := range known {
		if other.cluster.identity.Is(recorded) {
			m.Cluster, m.cluster = other.Cluster, other.cluster
			return nil
		}
	}
	return m.fail(err)
}

// dismiss adds the members that leave, as far as they are still the stack's.
func (p *pass) dismiss(ctx context.Context, layout record.Layout, gone []*member) error {
	known := p.members()
	err := parallel.Each(ctx, p.settings.Concurrency, gone, func(m *member) error {
		if err := p.locate(ctx, layout.Sites[m.Cluster], m, known); err != nil && m.cluster == nil && ctx.Err() == nil {
			return p.confirm(ctx, errors.WithMessagef(err, "the stack cannot uninstall what it has on cluster %s, and would forget it", m.Cluster))
		} else if err != nil {
			return err
		}
		return m.fail(p.Bound(ctx, func(ctx context.Context) error {
			head, err := m.cluster.engine.Releases().Head(ctx, m.Key())
			if err != nil {
				return err
			}
			if m.leaves = ours(head.State, p.owner()); !m.leaves {
				p.Warn(ctx, "release %s is not the stack's, and stays as it is", m)
				return nil
			}
			if err = p.configure(m); m.recorded.Origin == nil || head.State.Current() == nil {
				m.toNothing()
			} else {
				m.toBefore(m.recorded.Origin, nil)
			}
			return err
		}))
	})
	gone = plan.Filter(gone, func(m *member) bool { return m.leaves })
	for _, m := range gone {
		m.needs = plan.Filter(m.needs, func(need *member) bool { return need.leaves })
	}
	p.leaving = reversed(gone)
	return err
}
