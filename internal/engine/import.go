package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Import stores a history that was made elsewhere, and takes over its live objects without changing any spec.
func (e *Engine) Import(ctx context.Context, history []*release.Release) error {
	history, err := checkHistory(history)
	if err != nil {
		return err
	}
	r, err := e.newRun(Request{Key: history[0].Key(), Operation: release.OperationImport, Settings: e.settings})
	if err == nil {
		err = errors.WithMessagef(r.importHistory(ctx, history), "import %s", r.key)
	}
	return r.Finish(ctx, err)
}

// checkHistory returns the revisions in ascending order.
func checkHistory(history []*release.Release) ([]*release.Release, error) {
	if len(history) == 0 || slices.Contains(history, nil) {
		return nil, Invalid("the history to import is empty, or holds a nil release")
	}
	history = slices.SortedFunc(slices.Values(history), func(a, b *release.Release) int { return cmp.Compare(a.Revision, b.Revision) })
	for i, rel := range history {
		switch {
		case rel.Key() != history[0].Key():
			return nil, Invalid("the history to import is of both %s and %s", history[0].Key(), rel.Key())
		case rel.Revision < 1 || (i > 0 && rel.Revision == history[i-1].Revision):
			return nil, Invalid("the history to import has revision %d: numbers must be positive and differ", rel.Revision)
		case !slices.Contains([]release.Status{release.StatusPending, release.StatusDeployed, release.StatusSuperseded,
			release.StatusFailed, release.StatusInterrupted, release.StatusUninstalled}, rel.Status):
			return nil, Invalid("revision %d to import has the unknown status %q", rel.Revision, rel.Status)
		}
	}
	return history, nil
}

func (r *run) importHistory(ctx context.Context, history []*release.Release) (err error) {
	head, err := r.open(ctx)
	if err != nil {
		return err
	}
	if done, err := imported(head.State, history); done && head.Lock == nil || err != nil {
		return err
	}
	if !r.DryRun {
		if err := r.acquire(ctx, head); err != nil {
			return err
		}
		defer r.release(ctx, &err)
		if done, err := imported(r.lock.Head().State, history); done || err != nil {
			return err
		}
		var unguard context.CancelFunc
		ctx, unguard = r.lock.Guard(ctx)
		defer unguard()
	}
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	state, steps, err := r.storeHistory(ctx, history)
	if err != nil {
		return err
	}
	inv, err := r.takeOver(ctx, steps, state.Newest().Is(release.StatusUninstalled))
	if err != nil || r.DryRun {
		return err
	}
	if state.Inventory, err = record.WriteInventory(ctx, r.lock, inv); err != nil {
		return err
	}
	return r.lock.Save(ctx, state)
}

// imported reports whether the stored history is, or continues, the given one.
func imported(state record.Release, history []*release.Release) (bool, error) {
	newest, last := state.Newest(), history[len(history)-1]
	if newest == nil {
		return false, nil
	}
	same := state.Revision(last.Revision)
	if (same != nil && same.Started.Equal(last.Started)) || state.Imported == mark(last) {
		return true, nil
	}
	return false, Tag(release.ErrExists, errors.New("the release already exists, with another history"))
}

// mark identifies a history by its last revision, so that it is recognised after that has been trimmed.
func mark(last *release.Release) string {
	return fmt.Sprintf("%d@%s", last.Revision, last.Started.UTC().Format(time.RFC3339Nano))
}

// storeHistory writes the revisions' contents, and returns a step for each object that may be live: those of the
// last good revision and of the attempts since.
func (r *run) storeHistory(ctx context.Context, history []*release.Release) (state record.Release, steps map[kube.Ref]*step, err error) {
	state.Manager, state.Imported, steps = r.manager, mark(history[len(history)-1]), map[kube.Ref]*step{}
	for _, rel := range history {
		rendered, err := r.renderForeign(ctx, rel)
		if err != nil {
			return state, nil, errors.WithMessagef(err, "revision %d", rel.Revision)
		}
		rev := record.RevisionOf(rel.Summary)
		if rev.Is(release.StatusPending) {
			rev.Status = string(release.StatusInterrupted)
		}
		rev.Images, rev.Digest, rev.HasValues, rev.HasHooks = rendered.images, rendered.digest, len(rendered.values) > 0, len(rendered.hooks) > 0
		if !r.DryRun {
			if rev.Contents, err = record.WriteContents(ctx, r.lock, rendered.contents()); err != nil {
				return state, nil, err
			}
		}
		if state = state.With(rev); rev.Good() || rev.Is(release.StatusUninstalled) {
			clear(steps)
		}
		for _, o := range slices.Concat(rendered.hooks, rendered.objects) {
			if rev.Is(release.StatusUninstalled) && rel != history[len(history)-1] {
				break
			}
			s := &step{Change: release.Change{Ref: o.ref}, resource: o.resource, want: o, entry: entryOf(o)}
			// Only a good revision says what was applied. Not of CRDs: Helm leaves those as it first made them.
			if rev.Good() && o.hook == nil && !is(o.ref, kindCRD) {
				s.entry.Digest = o.digest
			}
			steps[o.ref] = s
		}
	}
	return state, steps, nil
}

// renderForeign checks a revision that did not come from this client's own storage.
func (r *run) renderForeign(ctx context.Context, rel *release.Release) (*rendering, error) {
	bundle, err := manifest.Render(ctx, manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
		return &manifest.Bundle{Stages: rel.Stages, Hooks: rel.Hooks}, nil
	}), manifest.Input{Name: rel.Name, Namespace: rel.Namespace})
	if err != nil {
		return nil, err
	}
	checked := *rel
	checked.Stages, checked.Hooks = bundle.Stages, bundle.Hooks
	return r.renderRelease(ctx, &checked)
}

// takeOver labels the live objects and merges their deployers' fields into ours. They get no fingerprint,
// so the next run asks the server whether each is as its manifest says. Of an uninstalled release, what Helm
// kept gets the labels and stays out of the inventory, like any kept object, so that an install can take it back.
func (r *run) takeOver(ctx context.Context, steps map[kube.Ref]*step, uninstalled bool) (record.Inventory, error) {
	inv := record.Inventory{Entries: map[kube.Ref]record.Entry{}}
	live, need := &liveState{objects: map[kube.Ref]*meta{}}, sought{}
	for ref, s := range steps {
		need[ref] = s.version()
	}
	if err := r.readRest(ctx, live, need); err != nil {
		return inv, err
	}
	var foreign []*step
	var refusals []error
	for ref, s := range steps {
		entry := s.entry
		if s.live = live.objects[ref]; s.live != nil {
			helm := release.Key{Name: s.live.Annotations[helmNameAnnotation], Namespace: s.live.Annotations[helmNamespaceAnnotation]}
			_, taken := r.rival(s.live)
			switch {
			case r.ours(s):
			case uninstalled && (taken || helm != r.key):
				continue
			case (taken || (helm.Name != "" && helm != r.key)) && (is(ref, kindCRD) || s.want.hook != nil):
				continue // charts share these, and Helm does not mind who has them
			case taken || (helm.Name != "" && helm != r.key):
				refusals = append(refusals, s.fail(Tag(release.ErrOwnership, errors.New("it "+r.holder(s.live)))))
			}
			if entry.UID = string(s.live.UID); fields.Applied(s.live.ManagedFields, r.manager) == nil || !r.ours(s) {
				foreign = append(foreign, s)
			}
		}
		if !uninstalled {
			inv.Entries[ref] = entry
		}
	}
	if err := stderrors.Join(refusals...); err != nil || r.DryRun {
		return inv, err
	}
	return inv, Each(ctx, r.Engine, foreign, func(s *step) error {
		s.entry.UID = string(s.live.UID)
		if err := r.label(ctx, s); err != nil {
			return s.fail(err)
		}
		s.takeOver = append(deployers(s.live), r.manager) // the labels have just gone under an Update entry
		return s.fail(r.reassign(ctx, s))
	})
}
