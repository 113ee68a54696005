package plan

import (
	"context"
	stderrors "errors"
	"sync"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
)

// borrowers spares a CRD that another release in the same storage uses. Records that cannot be read count
// only against a CRD that is itself meant to be shared: its resources have a guard of their own.
func (g guards) borrowers(ctx context.Context, s *step) error {
	heads, err := g.store.Heads(ctx, "")
	var mu sync.Mutex
	err = stderrors.Join(err, parallel.Each(ctx, g.limit, heads, func(head *record.Head[record.Release]) error {
		if head.Key == g.Key || g.Peers.Leaving[Record{record.KindRelease, head.Key}] {
			return nil
		}
		return g.store.View(ctx, head.Key, func(head *record.Head[record.Release]) error {
			inv, err := record.ReadInventory(ctx, g.store, head)
			mu.Lock()
			defer mu.Unlock()
			if inv.Entries[s.Ref].Shared {
				s.shield("release %s needs it", head.Key)
			}
			return err
		})
	}))
	if err != nil && s.Entry.Shared {
		s.shield("other releases may need it, and their records cannot all be read")
	}
	return context.Cause(ctx)
}
