package plan

import (
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/release"
)

// checkInstalled looks at the stored contents of the installed revision where the run relies on them unread. A run
// that has rendered the same stores them again, and one that would have to go back to them is refused.
func (d *draft) checkInstalled() error {
	installed, same := d.State.Installed(), d.Scope < Revise
	switch from := d.target.Stored; {
	case installed == nil, d.Uninstalls(), d.Operation == release.OperationTest, !same && !d.target.Atomic:
		return nil
	case same && from != nil && slices.Equal(from.Contents.Chunks, installed.Contents.Chunks):
		return nil
	}
	tests, err := d.readInstalled()
	switch err = errors.WithMessagef(err, "revision %d of release %s", installed.Number, d.Key); {
	case err == nil && same:
		d.compareTests(tests)
		return nil
	case !errors.Is(err, release.ErrDamaged):
		return err
	case !same:
		return fmt.Errorf("an atomic run could not go back to %w: first upgrade from that revision's source or restore it, or run without atomic", err)
	}
	d.Scope, d.StoreAgain = max(d.Scope, Refresh), true
	d.warn("%v; it is stored again", err)
	return nil
}
