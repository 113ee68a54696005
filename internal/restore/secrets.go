package restore

import (
	"context"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
)

// learnMarked has the marked values masked of a saved release, and of the live one in its place.
func (r *pass) learnMarked(ctx context.Context, saved *SavedRelease, live *record.Head[record.Release]) error {
	backup, head := plan.Env{API: r.env.API, Store: saved.Store}, &record.Head[record.Release]{Key: saved.Backup}
	head.State = saved.History
	if err := backup.LearnMarked(ctx, head, func() (record.Inventory, error) { return saved.Inventory, nil }); err != nil {
		return err
	}
	return r.env.LearnMarked(ctx, live, func() (record.Inventory, error) { return record.ReadInventory(ctx, r.env.Store, live) })
}
