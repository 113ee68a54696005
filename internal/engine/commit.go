package engine

import (
	"context"
	"encoding/json"
	"maps"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/wait"
)

// maxErrorText bounds what a summary keeps of an error.
const maxErrorText = 2 << 10

// readInventory returns the release's inventory. If that is damaged, it returns one rebuilt from the revisions
// that can be read, along with the damage: labels and managers then tell which objects are ours.
func (r *run) readInventory(ctx context.Context, head *record.Head[record.Release]) (inv record.Inventory, damage, err error) {
	inv, err = record.ReadInventory(ctx, r.Releases(), head)
	if errors.Is(err, release.ErrDamaged) {
		if damage = err; r.lock == nil {
			// It may only have been replaced since the head was read.
			if again, err := r.Releases().Head(ctx, r.key); err != nil || !again.SameChunks(head) {
				return inv, nil, damage
			}
		}
		inv, err = r.rebuildInventory(ctx, head.State)
	}
	// An object whose kind was unknown when it was recorded was taken to be namespaced.
	for ref, entry := range inv.Entries {
		if scoped := r.scoped(ref); scoped != ref {
			delete(inv.Entries, ref)
			if _, has := inv.Entries[scoped]; !has {
				inv.Entries[scoped] = entry
			}
		}
	}
	return inv, damage, err
}

// RebuildInventory returns the inventory that a run goes by if the release's own is damaged.
func (e *Engine) RebuildInventory(ctx context.Context, head *record.Head[record.Release]) (record.Inventory, error) {
	r, err := e.newRun(Request{Key: head.Key, Settings: e.Defaults()})
	if err == nil {
		err = r.discover(ctx)
	}
	if err != nil {
		return record.Inventory{}, err
	}
	return r.rebuildInventory(ctx, head.State)
}

func (r *run) rebuildInventory(ctx context.Context, state record.Release) (record.Inventory, error) {
	inv := record.Inventory{Entries: map[kube.Ref]record.Entry{}}
	for i := range state.Revisions {
		rendered, err := r.renderStored(ctx, &state.Revisions[i])
		if errors.Is(err, release.ErrDamaged) {
			continue
		} else if err != nil {
			return inv, err
		}
		for _, o := range rendered.all() {
			entry := entryOf(o)
			// Of an object that only failed runs name, it is no longer known whether they made it.
			before, seen := inv.Entries[o.ref]
			entry.Adopted = !state.Revisions[i].Good() && (!seen || before.Adopted)
			inv.Entries[o.ref] = entry
		}
	}
	return inv, nil
}

func entryOf(o *object) record.Entry {
	return record.Entry{Version: o.resource.Version, Stage: o.stage, Hook: o.hook != nil, Keep: o.keep, Home: o.home}
}

// recordIntent stores the revision as pending, and every object that the run may write as in doubt,
// before the first write. Whatever happens next, a later run knows what to look at.
func (r *run) recordIntent(ctx context.Context, p *plan) error {
	for _, s := range filter(append(p.hookSteps(), p.wanted...), func(s *step) bool { return s.Action.Writes() && !s.restartOnly }) {
		entry := entryOf(s.want)
		entry.UID, entry.Keep = s.entry.UID, entry.Keep || s.entry.Keep
		entry.Adopted = s.entry.Adopted || s.predates
		p.inventory.Entries[s.Ref] = entry
	}
	state := p.state
	g, gctx := parallel.WithContext(ctx)
	// A full quota for the records must not stand in the way of the uninstall that frees it.
	if !p.uninstalls() || len(p.hookSteps()) > 0 {
		g.Go(func() (err error) {
			state.Inventory, err = record.WriteInventory(gctx, r.lock, p.inventory)
			return err
		})
	}
	if p.Stored == nil && !p.uninstalls() {
		g.Go(func() (err error) {
			p.revision.Contents, err = record.WriteContents(gctx, r.lock, p.contents())
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	if state.Manager == "" {
		state.Manager = r.manager
	}
	err := r.save(ctx, p, state.With(p.revision))
	p.recorded = err == nil
	return err
}

// commit records that the wanted objects are in place, and what has become of the dropped ones.
func (r *run) commit(ctx context.Context, p *plan, status release.Status) error {
	state := p.state
	if p.uninstalls() && !r.KeepHistory {
		p.revision.Status, p.revision.Finished = string(status), now()
		p.purged = state.Newest() != nil
		return r.lock.Save(ctx, record.Release{})
	}
	inv := record.Inventory{Entries: r.settle(p)}
	if !p.mend || p.relabel {
		p.revision.Status, p.revision.Finished = string(status), now()
		state = state.With(p.revision)
	}
	if !p.uninstalls() {
		inv.Values, inv.ValueTypes, inv.ValuesOf = p.values, p.valueTypes, state.Newest().Number
	}
	ctx, cancel := r.lock.Finishing(ctx)
	defer cancel()
	var err error
	if state.Inventory, err = record.WriteInventory(ctx, r.lock, inv); err != nil {
		return err
	}
	state.Manager = r.manager
	err = r.save(ctx, p, state)
	p.recorded = p.recorded || (p.relabel && err == nil)
	return err
}

// settle returns the inventory after a successful run.
func (r *run) settle(p *plan) map[kube.Ref]record.Entry {
	entries := maps.Clone(p.inventory.Entries)
	for _, s := range p.hookSteps() {
		if delete(entries, s.Ref); s.live != nil && !p.uninstalls() {
			entries[s.Ref] = r.observed(s)
		}
	}
	for ref, s := range p.steps {
		switch {
		case s.want != nil:
			delete(entries, ref) // its true scope may have come out since
			entries[s.Ref] = r.observed(s)
		case s.Action == release.ActionKeep && ref == namespaceRef(r.key.Namespace) && !p.uninstalls() && r.ours(s):
			entries[ref] = record.Entry{Home: true, UID: string(s.live.UID), Keep: s.entry.Keep, Adopted: s.entry.Adopted}
		case s.live == nil || s.Action == release.ActionKeep || (s.done && len(s.live.Finalizers) == 0):
			delete(entries, ref)
		}
	}
	return entries
}

func (r *run) observed(s *step) record.Entry {
	entry := entryOf(s.want)
	entry.UID, entry.Digest = s.entry.UID, s.want.digest
	if s.held || (s.want.createOnly && s.Action != release.ActionCreate) {
		entry.Digest = s.entry.Digest // the manifest was not applied
	}
	if s.live != nil {
		entry.UID = string(s.live.UID)
		if !s.vague && !s.held {
			entry.Fingerprint = r.fingerprint(s.live)
		}
	}
	return entry
}

// recordFailure closes the pending revision. What the intent put in doubt stays so.
func (r *run) recordFailure(ctx context.Context, p *plan, cause error) error {
	p.revision.Status, p.revision.Finished = string(release.StatusFailed), now()
	if errors.Is(cause, context.Canceled) {
		p.revision.Status = string(release.StatusInterrupted)
	}
	text := r.Mask.Error(cause).Error()
	p.revision.Error = strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
	state := p.state.With(p.revision)
	if p.doubtFailedJobs(cause) {
		ctx, cancel := r.lock.Finishing(ctx)
		defer cancel()
		if blob, err := record.WriteInventory(ctx, r.lock, p.inventory); err == nil { // the outcome matters more
			state.Inventory = blob
		}
	}
	return r.save(ctx, p, state)
}

// doubtFailedJobs makes the next run try again the Jobs and Pods that this one found failed, though it did not write them.
func (p *plan) doubtFailedJobs(cause error) (found bool) {
	var unready *wait.Error
	if !errors.As(cause, &unready) {
		return false
	}
	for _, s := range unready.Statuses {
		if entry := p.inventory.Entries[s.Ref]; s.State == wait.Failed && is(s.Ref, kindJob, kindPod) && entry.Digest != "" {
			entry.Digest, entry.Fingerprint = "", ""
			p.inventory.Entries[s.Ref], found = entry, true
		}
	}
	return found
}

func (r *run) save(ctx context.Context, p *plan, state record.Release) error {
	state = r.trim(state)
	err := r.lock.Save(ctx, state)
	if err == nil {
		p.state = state
	}
	return err
}

// trim applies the history limit, and drops more if the head would not fit in one entry otherwise.
func (r *run) trim(state record.Release) record.Release {
	if r.MaxHistory > 0 {
		state = state.Trimmed(r.MaxHistory)
	}
	const roomForLock = 16 << 10
	for limit := len(state.Revisions); limit > 1; limit = limit * 9 / 10 {
		state = state.Trimmed(limit)
		if encoded, err := json.Marshal(state); err != nil || len(encoded) < storage.MaxEntrySize-roomForLock {
			break
		}
	}
	return state
}
