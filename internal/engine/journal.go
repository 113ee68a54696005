package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// journal writes a run's records: its intent before the first write, and its outcome after the last.
type journal struct {
	plan       *plan.Plan
	maxHistory int
	lock       *record.Lock[record.Release]

	// These start as the plan has them.
	state     record.Release
	revision  record.Revision
	inventory record.Inventory
	// recorded is set once the revision is in the head, and purged once the history is out of it.
	recorded, purged bool
}

func newJournal(p *plan.Plan, maxHistory int) *journal {
	return &journal{plan: p, maxHistory: maxHistory, state: p.State, revision: p.Revision, inventory: p.Inventory}
}

// buried returns the state with the run of a holder that died marked as interrupted, and whether there was one.
func buried(state record.Release) (record.Release, bool) {
	if !state.Newest().Is(release.StatusPending) {
		return state, false
	}
	dead := *state.Newest()
	dead.Status, dead.Error = string(release.StatusInterrupted), "the run stopped without recording an outcome"
	return state.With(dead), true
}

// recordIntent stores the revision as pending, and every object that the run may write as in doubt. Whatever happens
// next, a later run knows what to look at.
func (l *journal) recordIntent(ctx context.Context) error {
	p, state := l.plan, l.state
	if l.inventory.Entries = maps.Clone(p.Inventory.Entries); p.Scope != plan.Revise {
		if err := l.storeAgain(ctx); err != nil {
			return err
		}
		return l.recordTests(ctx)
	}
	l.doubt(slices.Concat(p.Pre, p.Post, p.Wanted))
	g, gctx := parallel.WithContext(ctx)
	// A full quota for the records must not stand in the way of the uninstall that frees it.
	if !p.Uninstalls() || len(p.Pre)+len(p.Post) > 0 {
		g.Go(func() (err error) {
			state.Inventory, err = record.WriteInventory(gctx, l.lock, l.inventory)
			return err
		})
	}
	if len(l.revision.Contents.Chunks) == 0 && !p.Uninstalls() {
		g.Go(func() (err error) {
			l.revision.Contents, err = record.WriteContents(gctx, l.lock, p.Rendering.Stored())
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	// Records about another cluster stay so until a run has succeeded in this one.
	if state.Manager = cmp.Or(state.Manager, p.Manager); len(p.Alerts) == 0 {
		state.Cluster = p.Cluster
	}
	return l.save(ctx, state, &l.revision)
}

func (l *journal) doubt(steps []plan.Step) {
	for _, s := range steps {
		if entry := s.Want.Entry(); (s.Writes() && !s.RestartOnly) || s.Borrowed {
			entry.UID, entry.Keep, entry.Adopted = s.Entry.UID, entry.Keep || s.Entry.Keep, s.Entry.Adopted || s.Predates
			if entry.Carried = s.Entry.Carried; s.Resizes {
				entry.Carried = s.Carried.Stored()
			}
			l.inventory.Entries[s.Ref] = entry
		}
	}
}

// recordTests is the intent of a run that has no pending revision, and whose only hooks are therefore tests.
func (l *journal) recordTests(ctx context.Context) (err error) {
	if len(l.plan.Post) == 0 {
		return nil
	}
	l.doubt(l.plan.Post)
	state := l.state
	if state.Inventory, err = record.WriteInventory(ctx, l.lock, l.inventory); err != nil {
		return err
	}
	return l.save(ctx, state, nil)
}

// storeAgain writes the contents that the plan has found damaged, or that have other tests, for the commit to name.
func (l *journal) storeAgain(ctx context.Context) (err error) {
	if l.plan.StoreAgain || (l.plan.Scope == plan.Relabel && len(l.revision.Contents.Chunks) == 0) {
		l.revision.Contents, err = record.WriteContents(ctx, l.lock, l.plan.Rendering.Stored())
	}
	if l.plan.StoreAgain {
		l.state = l.state.Relinked(l.state.Newest().Contents, l.revision.Contents)
	}
	return err
}

// recordProgress notes how far an uninstall has got.
func (l *journal) recordProgress(ctx context.Context, reached record.Progress) error {
	l.revision.Progress = reached
	return l.save(ctx, l.state, &l.revision)
}

// commit records that the wanted objects are in place, and what has become of the dropped ones.
func (l *journal) commit(ctx context.Context, outcome map[kube.Ref]*record.Entry) (err error) {
	p, state, rev := l.plan, l.state, l.revision.Closed(release.StatusDeployed, nil)
	inv := record.Inventory{Entries: maps.Clone(l.inventory.Entries)}
	if p.Uninstalls() {
		if rev.Status = string(release.StatusUninstalled); !p.KeepHistory {
			l.revision, l.purged = rev, state.Newest() != nil
			return l.lock.Save(ctx, record.Release{})
		}
	} else if p.Operation == release.OperationTest {
		inv.Values, inv.ValueTypes, inv.ValuesOf = p.Inventory.Values, p.Inventory.ValueTypes, p.Inventory.ValuesOf
	} else if inv.Values, inv.ValueTypes, inv.ValuesOf = p.Rendering.Values, p.Rendering.ValueTypes, rev.Number; p.Scope < plan.Relabel {
		inv.ValuesOf = state.Newest().Number
	}
	for _, ref := range p.Gone {
		delete(inv.Entries, ref)
	}
	for ref, entry := range outcome {
		if delete(inv.Entries, ref); entry != nil {
			inv.Entries[ref] = *entry
		}
	}
	ctx, cancel := l.lock.Finishing(ctx)
	defer cancel()
	if state.Inventory, err = record.WriteInventory(ctx, l.lock, inv); err != nil {
		return err
	}
	if p.Operation != release.OperationTest { // which has taken over no object
		state.Manager, state.Cluster = p.Manager, p.Cluster
	}
	if p.Scope < plan.Relabel {
		return l.save(ctx, state, nil)
	}
	return l.save(ctx, state, &rev)
}

// recordFailure closes the pending revision. What the intent put in doubt stays so, and the Jobs and Pods that were
// found failed join it, though the run did not write them: the next one then tries them again.
func (l *journal) recordFailure(ctx context.Context, cause error) error {
	state, rev := l.state, l.revision.Closed(release.StatusFailed, cause)
	if errors.Is(cause, context.Canceled) {
		rev.Status = string(release.StatusInterrupted)
	}
	l.revision = rev
	unready, doubted := &wait.Error{}, false
	errors.As(cause, &unready)
	for _, s := range unready.Statuses {
		if entry := l.inventory.Entries[s.Ref]; s.State == wait.Failed && object.Is(s.Ref, object.Job, object.Pod) && entry.Digest != "" {
			entry.Digest, entry.Fingerprint = "", ""
			l.inventory.Entries[s.Ref], doubted = entry, true
		}
	}
	ctx, cancel := l.lock.Finishing(ctx)
	defer cancel()
	if doubted {
		if blob, err := record.WriteInventory(ctx, l.lock, l.inventory); err == nil { // the outcome matters more
			state.Inventory = blob
		}
	}
	return l.save(ctx, state, &rev)
}

// save replaces the head's state, with rev in it unless that is nil.
func (l *journal) save(ctx context.Context, state record.Release, rev *record.Revision) error {
	if rev != nil {
		state = state.With(*rev)
	}
	state = state.Fitted(l.maxHistory)
	if err := l.lock.Save(ctx, state); err != nil {
		return err
	}
	if l.state = state; rev != nil {
		l.revision, l.recorded = *rev, true
	}
	return nil
}
