package backup

import (
	"context"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/release"
)

func (b *Backup) packs() record.Packs {
	return record.Packs{Driver: b.store.Driver, Namespace: b.key.Namespace}
}

// sweep deletes the packs that no backup of the namespace refers to. It takes no lock. A writer refers only to packs of
// its own, whose names are new, and to those of backups that it has read after pinning. So a pack that is stored and
// unused while nobody has a pin can never be used again. Beside a writer it does nothing, since that sweeps when it ends.
// expected says that there are packs, so that a failure to list them is worth a warning.
func (b *Backup) sweep(ctx context.Context, call *session.Session, expected bool) {
	if b.inCluster() || call.DryRun || ctx.Err() != nil {
		return
	}
	ctx, cancel := apiserver.WithTimeout(ctx, call.Timeout)
	defer cancel()
	unused, err := b.packs().List(ctx)
	if len(unused) == 0 && (err == nil || !expected) {
		return
	}
	for again, tries := err == nil, 5; again; {
		err = b.dropUsed(ctx, call, unused)
		tries--
		again = errors.Is(err, errHeadsMoved) && tries > 0
	}
	if err == nil {
		const atOnce = 16
		g, ctx := parallel.WithContext(ctx)
		g.SetLimit(atOnce)
		for id := range unused {
			g.Go(func() error { return b.packs().Delete(ctx, id) })
		}
		err = g.Wait()
	}
	var locked *release.LockedError
	if err != nil && !errors.As(err, &locked) {
		call.Warn(ctx, "data that no backup needs is left for the next save or delete in namespace %s: %v", b.key.Namespace, err)
	}
}

var errHeadsMoved = errors.New("its backups keep changing")

// dropUsed takes the packs that are in use out of a set. A backup that cannot be read may use any, and is an error.
func (b *Backup) dropUsed(ctx context.Context, call *session.Session, packs map[record.PackID]bool) error {
	before, err := b.sharers(ctx)
	if err != nil {
		return err
	}
	var unread error
	for _, head := range before {
		if pins(head) { // a writer that has died loses its lock, and so can no longer commit
			if err := b.store.Outlive(ctx, head, call.Claim(ctx), func() error { return nil }); err != nil {
				return err
			}
			continue
		}
		for _, from := range b.sources(head.Key, head.State) {
			if err := from.EachPiece(ctx, func(p data.Piece) error { delete(packs, p.Pack); return nil }); err != nil {
				unread = errors.WithMessagef(err, "backup %s", head.Key)
			}
		}
	}
	// A list is not of one point in time, but two that agree are.
	after, err := b.sharers(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(before)), pins) || !maps.EqualFunc(before, after, func(a, b *record.Head[state]) bool { return !pins(b) && a.SameChunks(b) }) {
		return errHeadsMoved
	}
	return unread
}

func pins(head *record.Head[state]) bool { return head.Lock != nil && head.Lock.Pins }

// sharers returns the heads of the namespace that refer to packs, or may come to.
func (b *Backup) sharers(ctx context.Context) (map[release.Key]*record.Head[state], error) {
	heads, err := b.store.Heads(ctx, b.key.Namespace)
	all := map[release.Key]*record.Head[state]{}
	for _, head := range heads {
		if pins(head) || len(head.State.Volumes) > 0 {
			all[head.Key] = head
		}
	}
	return all, err
}
