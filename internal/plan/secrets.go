package plan

import (
	"context"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// LearnMarked has the marked values masked that the release's live objects may hold: those of the last good revision,
// and of the attempts since. inventory is called only if there are any.
func (e Env) LearnMarked(ctx context.Context, head *record.Head[record.Release], inventory func() (record.Inventory, error)) error {
	good := head.State.LastGood()
	for _, rev := range head.State.Revisions {
		if rev.Secrets == 0 || good != nil && rev.Number < good.Number {
			continue
		}
		values, err := e.storedValues(ctx, head.Key, &rev, inventory)
		if err != nil && !errors.Is(err, release.ErrDamaged) { // damage must not stop the upgrade that mends it
			return err
		}
		e.API.Mask.LearnMarked(values)
	}
	return nil
}
