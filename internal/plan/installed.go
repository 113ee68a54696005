package plan

import (
	"context"
	"fmt"

	"github.com/pkg/errors"

	"github.com/davit/davit/release"
)

// checkInstalled looks at the stored contents of the installed revision where the run relies on them unread. A run
// that has rendered the same stores them again, and one that would have to go back to them is refused.
func (d *draft) checkInstalled(ctx context.Context, env Env) error {
	installed, same := d.State.Installed(), d.Scope < Revise
	if installed == nil || d.Uninstalls() || (same && d.target.Stored != nil) || (!same && !d.target.Atomic) {
		return nil
	}
	err := errors.WithMessagef(env.Store.Check(ctx, d.Key, installed.Contents), "revision %d of release %s", installed.Number, d.Key)
	switch {
	case !errors.Is(err, release.ErrDamaged):
		return err
	case !same:
		return fmt.Errorf("an atomic run could not go back to %w: first upgrade from that revision's source or restore it, or run without atomic", err)
	}
	d.Scope, d.StoreAgain = max(d.Scope, Refresh), true
	d.warn("%v; it is stored again", err)
	return nil
}
