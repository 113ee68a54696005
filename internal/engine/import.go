package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// Import stores a history that was made elsewhere, and takes over its live objects without changing any spec.
func (e *Engine) Import(ctx context.Context, history []*release.Release, call opt.Call) error {
	history, err := checkHistory(history)
	if err != nil {
		return err
	}
	s := session.New(history[0].Key(), release.OperationImport, call)
	if err := stderrors.Join(record.CheckKey(record.KindRelease, s.Key), e.Defaults.Check()); err != nil {
		return s.Finish(ctx, err)
	}
	env, head, err := e.open(ctx, s)
	if err == nil {
		var done bool
		if done, err = imported(head.State, history); err == nil && (!done || head.Lock != nil) {
			err = session.Locked(ctx, s, env.Store, head, func(ctx context.Context, lock *record.Lock[record.Release]) error {
				return s.Bound(ctx, func(ctx context.Context) error { return e.importHistory(ctx, s, env, lock, history) })
			})
		}
	}
	return s.Finish(ctx, errors.WithMessagef(err, "import %s", s.Key))
}

// Imagine returns an engine whose records are in memory, and are as the import of a history would leave them. It changes
// no object, and serves to plan what follows an import.
func (e *Engine) Imagine(ctx context.Context, history []*release.Release, call opt.Call) (*Engine, error) {
	other := &Engine{API: e.API, Defaults: e.Defaults, imagined: true}
	other.Defaults.Storage, call.DryRun = storage.Memory(), false
	return other, other.Import(ctx, history, call)
}

// checkHistory returns the revisions in ascending order.
func checkHistory(history []*release.Release) ([]*release.Release, error) {
	if len(history) == 0 || slices.Contains(history, nil) {
		return nil, errs.Invalid("the history to import is empty, or holds a nil release")
	}
	history = slices.SortedFunc(slices.Values(history), func(a, b *release.Release) int { return cmp.Compare(a.Revision, b.Revision) })
	for i, rel := range history {
		switch {
		case rel.Key() != history[0].Key():
			return nil, errs.Invalid("the history to import is of both %s and %s", history[0].Key(), rel.Key())
		case rel.Revision < 1 || (i > 0 && rel.Revision == history[i-1].Revision):
			return nil, errs.Invalid("the history to import has revision %d: numbers must be positive and differ", rel.Revision)
		case !slices.Contains([]release.Status{release.StatusPending, release.StatusDeployed, release.StatusSuperseded,
			release.StatusFailed, release.StatusInterrupted, release.StatusUninstalled}, rel.Status):
			return nil, errs.Invalid("revision %d to import has the unknown status %q", rel.Revision, rel.Status)
		}
	}
	return history, nil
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
	return false, errs.New(release.ErrExists, "the release already exists, with another history")
}

// mark identifies a history by its last revision, so that it is recognised after that has been trimmed.
func mark(last *release.Release) string {
	return fmt.Sprintf("%d@%s", last.Revision, last.Started.UTC().Format(time.RFC3339Nano))
}

// importHistory only plans if there is no lock. The objects get no fingerprint, so the next run asks the server
// whether each is as its manifest says.
func (e *Engine) importHistory(ctx context.Context, s *session.Session, env plan.Env, lock *record.Lock[record.Release], history []*release.Release) error {
	store := func(record.Contents) (record.Blob, error) { return record.Blob{}, nil }
	if lock != nil {
		if done, err := imported(lock.Head().State, history); done || err != nil {
			return err
		}
		store = func(c record.Contents) (record.Blob, error) { return record.WriteContents(ctx, lock, c) }
	}
	p, err := plan.Import(ctx, env, history, e.Defaults.FieldManager, store)
	if err != nil || lock == nil {
		return err
	}
	if e.imagined {
		p.Wanted = nil
	}
	j := newJob(s, env, p, 0)
	j.api = j.api.Writing(session.Fence(lock))
	if err := j.each(ctx, j.wanted, func(t *task) error {
		if err := j.label(ctx, t); err != nil {
			return err
		}
		t.TakeOver = append(object.Deployers(t.Live), p.Manager) // the labels have just gone under an Update entry
		return j.reassign(ctx, t)
	}); err != nil {
		return err
	}
	state := p.State
	state.Manager, state.Imported = p.Manager, mark(history[len(history)-1])
	if state.Cluster, _, err = env.Locate(ctx, lock.Head()); err != nil {
		return err
	}
	if state.Inventory, err = record.WriteInventory(ctx, lock, p.Inventory); err != nil {
		return err
	}
	return lock.Save(ctx, state)
}
