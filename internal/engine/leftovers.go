package engine

import (
	"context"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/release"
)

// leftovers returns what an uninstall leaves of the release's own.
func (j *job) leftovers() (left []release.Change) {
	for _, t := range j.dropped {
		if t.Action == release.ActionKeep && j.plan.Leaves(&t.Step) {
			left = append(left, t.Change)
		}
	}
	for _, claim := range j.plan.Stranded {
		if home := j.byRef[object.NamespaceRef(claim.Ref.Namespace)]; home == nil || !home.Writes() {
			left = append(left, claim)
		}
	}
	return left
}

// purgeHomeless deletes with no lock, since the namespace that it may have to live in is gone.
func (j *job) purgeHomeless(ctx context.Context) error {
	if err := j.approve(ctx); err != nil {
		return err
	}
	j.api = j.api.Writing(nil)
	return j.Bound(ctx, func(ctx context.Context) error { return j.removeAll(ctx, j.dropped) })
}
