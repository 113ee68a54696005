package plan

import (
	"context"
	stderrors "errors"
	"reflect"
	"sync"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// A CRD from a chart's crds/ is shared: the release that makes it owns it, and any other uses it as it is.

// Borrow has a step use an object that is not the release's, and leave it as it is.
func (r Rules) Borrow(s *Step) {
	s.Held, s.Borrowed = true, true
	s.Set(release.ActionUnchanged, "it "+r.Holder(s.Live)+", and is used as it is")
}

// inspectBorrowed warns, once for each of its manifests, if a borrowed CRD has other schemas than the wanted one.
func (j *judge) inspectBorrowed(ctx context.Context, s *step) error {
	live, err := j.whole(ctx, s)
	if live != nil && !reflect.DeepEqual(object.Schemas(live), object.Schemas(s.Want.Tree())) {
		s.Action = release.ActionKeep
		j.warn("%s differs from the chart's, and stays as it is, since it %s: to replace it, allow its adoption", s.Ref, j.Holder(s.Live))
	}
	return err
}

// borrowers spares a CRD that another release in the same storage uses. Any release may be one that cannot be read.
func (g guards) borrowers(ctx context.Context, s *step) error {
	heads, err := g.store.Heads(ctx, "")
	var mu sync.Mutex
	err = stderrors.Join(err, parallel.Each(ctx, g.limit, heads, func(head *record.Head[record.Release]) error {
		if head.Key == g.Key {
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
