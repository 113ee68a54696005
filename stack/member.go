package stack

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// member is one release on its way through a pass. One goroutine at a time works on it, and those after it read it
// only once that is done.
type member struct {
	ID
	cluster *cluster
	// needs are recorded, and after are those that it waits for in this pass.
	needs, after []*member
	// bystander marks one that is not selected, and leaves one that is no longer in the stack afterwards.
	bystander, leaves bool
	// recorded is its entry in the newest layout, if it has one.
	recorded record.Member

	// release is set for one that is rendered from its source.
	release   *Release
	operation release.Operation
	settings  opt.Settings
	// given are the values that its options lay over the release's.
	given  manifest.Values
	choose func(record.Release) (plan.Target, error)
	// spared are the objects that it must not delete, since they were there before it.
	spared object.Set
	// foreign is the history to import first.
	foreign []*release.Release

	// found is the history that the latest plan went by, and readsCluster says that the source has looked at the cluster.
	found        record.Release
	readsCluster atomic.Bool
	staged       *engine.Staged
	// approved is the plan as it was shown. It is nil for a release that is planned only in its turn.
	approved *plan.Plan
	shown    ReleasePlan
	outcome  *ReleaseResult
}

// latest returns the latest plan, or nil.
func (m *member) latest() *plan.Plan {
	if m.staged == nil {
		return nil
	}
	return m.staged.Plan()
}

// changes reports whether the member's turn may write anything.
func (m *member) changes() bool {
	return !m.bystander && (m.approved == nil || !m.approved.Idle() || m.staged.Provisional() || m.foreign != nil)
}

func (m *member) changed() bool {
	return m.outcome != nil && m.outcome.Result != nil && m.outcome.Result.Changed
}

func (m *member) succeeded() bool { return m.outcome != nil && m.outcome.Err == nil }

// gives reports whether the member hands an object over to another.
func (m *member) gives() bool {
	p := m.latest()
	return p != nil && slices.ContainsFunc(p.Dropped, func(s plan.Step) bool { return p.Promised(&s) })
}

// installed returns the release's installed revision as far as the run knows, or nil.
func (m *member) installed() *record.Revision {
	if m.latest() != nil {
		return m.staged.Installed()
	}
	return m.found.Installed()
}

// before returns where the release stands, or nil if only failed attempts have been made to install it.
func (m *member) before() *record.Before {
	b := &record.Before{History: m.found.Newest() != nil}
	if rev := m.found.Installed(); rev != nil {
		b.Revision, b.Digest, b.Owner = rev.Number, rev.Digest, rev.Owner
	} else if m.found.Current() != nil {
		return nil
	}
	if p := m.approved; p != nil {
		for _, s := range p.Wanted {
			if s.Predates && !p.HeldByPeer(&s) {
				b.Found = append(b.Found, s.Ref)
			}
		}
	}
	return b
}

// errNotOurs is for a release that the stack must leave alone.
var errNotOurs = errs.New(release.ErrOwnership, "it is not the stack's")

// ours reports whether the release is the stack's, or is not there.
func ours(history record.Release, owner string) bool {
	return history.Current() == nil || history.Current().Owner == owner
}

// mayTake refuses a release that exists outside the stack, unless it may be adopted.
func (m *member) mayTake(history record.Release) error {
	if ours(history, m.settings.Owner) || m.settings.Adoption != release.AdoptNone {
		return nil
	}
	return errs.New(release.ErrOwnership, "the release exists outside the stack: rename it, or allow its adoption")
}

// toSource aims the member at what its source renders.
func (m *member) toSource() {
	source := m.release.Source
	m.operation = release.OperationUpgrade
	m.choose = func(history record.Release) (plan.Target, error) {
		target := plan.Target{Operation: operationFor(history), Source: manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
			in.Cluster = in.Cluster.Traced(func() { m.readsCluster.Store(true) })
			return source.Render(ctx, in)
		})}
		return target, m.mayTake(history)
	}
}

func operationFor(history record.Release) release.Operation {
	if history.Installed() == nil {
		return release.OperationInstall
	}
	return release.OperationUpgrade
}

// toRevision aims the member at one of its revisions. copied returns the stack's copy of that, or nil.
func (m *member) toRevision(number int, digest string, copied func() (*release.Release, error)) {
	m.operation = release.OperationRollback
	m.choose = func(history record.Release) (plan.Target, error) {
		if err := m.mayTake(history); err != nil {
			return plan.Target{}, err
		}
		stored := history.Revision(number)
		if !stored.Good() || stored.Digest != digest {
			stored = history.Find(func(rev *record.Revision) bool { return rev.Good() && rev.Digest == digest })
		}
		if stored != nil {
			return plan.Target{Operation: release.OperationRollback, Stored: stored}, nil
		}
		given, err := copied()
		if given == nil && err == nil {
			err = errs.New(release.ErrNotFound, "its revision %d is no longer in its history: apply the stack from that revision's files", number)
		}
		return plan.Target{Operation: operationFor(history), Given: given}, err
	}
}

// toNothing aims the member at its removal.
func (m *member) toNothing() {
	owner := m.settings.Owner
	m.operation, m.settings.SkipCRDs, m.settings.Restart, m.settings.Labels = release.OperationUninstall, false, false, nil
	m.choose = func(history record.Release) (plan.Target, error) {
		if !ours(history, owner) {
			return plan.Target{}, errNotOurs
		}
		return plan.Target{Operation: release.OperationUninstall, Stored: history.Current()}, nil
	}
}

// toBefore aims the member at where a run has found it, under the owner that it had. What that run has
// recreated may be recreated again.
func (m *member) toBefore(b *record.Before, recreated object.Set) {
	m.spared = object.Set{}
	for _, ref := range b.Found {
		m.spared[ref] = true
	}
	if b.Revision == 0 {
		m.settings.KeepHistory = b.History
		m.toNothing()
		return
	}
	owner := m.settings.Owner
	m.settings.Metadata = opt.Metadata{Owner: b.Owner, OverwriteOwner: true}
	m.settings.KeepObjects, m.settings.SkipCRDs, m.settings.Restart, m.settings.Atomic = false, false, false, false
	m.operation = release.OperationRollback
	m.choose = func(history record.Release) (plan.Target, error) {
		if history.Current() == nil || !ours(history, owner) {
			return plan.Target{}, errNotOurs
		}
		target := plan.Target{Operation: release.OperationRollback, Recreated: recreated}
		if target.Stored = history.Find(func(rev *record.Revision) bool { return rev.Good() && rev.Digest == b.Digest }); target.Stored == nil {
			return target, history.NoRevision(m.Key(), b.Revision)
		}
		return target, nil
	}
}

// holdToShown refuses a plan of the member's turn that destroys what the reviewed one did not.
func (m *member) holdToShown(_ context.Context, p *release.Plan) error {
	for _, c := range p.Changes {
		same := func(shown release.Change) bool { return shown.Ref == c.Ref && shown.Action == c.Action }
		if destroys(c) && (m.shown.Plan == nil || !slices.ContainsFunc(m.shown.Plan.Changes, same)) {
			return errors.Wrapf(release.ErrPlanChanged, "it would now %s %s, which was not shown", c.Action, c.Ref)
		}
	}
	return nil
}

func destroys(c release.Change) bool {
	return c.Action == release.ActionDelete || c.Action == release.ActionRecreate
}

// fail names the member in err, unless that is nil.
func (m *member) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("release %s: %w", m, err)
}
