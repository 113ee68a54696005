package plan

import (
	"context"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// ReadInventory returns the release's inventory. If that is damaged, it returns one rebuilt from the revisions
// that can be read, along with the damage: labels and managers then tell which objects are ours.
func (e Env) ReadInventory(ctx context.Context, head *record.Head[record.Release]) (inv record.Inventory, damage, err error) {
	inv, err = record.ReadInventory(ctx, e.Store, head)
	if errors.Is(err, release.ErrDamaged) {
		// It may only have been replaced since the head was read.
		if again, failure := e.Store.Head(ctx, head.Key); failure != nil || !again.SameChunks(head) {
			return inv, nil, err
		}
		damage = err
		inv, err = e.rebuildInventory(ctx, head)
	}
	// An object whose kind was unknown when it was recorded was taken to be namespaced.
	for ref, entry := range inv.Entries {
		if scoped := apiserver.Scoped(e.API.APIs, ref); scoped != ref {
			delete(inv.Entries, ref)
			if _, has := inv.Entries[scoped]; !has {
				inv.Entries[scoped] = entry
			}
		}
	}
	return inv, damage, err
}

func (e Env) rebuildInventory(ctx context.Context, head *record.Head[record.Release]) (record.Inventory, error) {
	inv := record.Inventory{Entries: map[kube.Ref]record.Entry{}}
	for _, rev := range head.State.Revisions {
		rendered, err := e.renderStored(ctx, object.Renderer{Key: head.Key, APIs: e.API.APIs}, &rev)
		if errors.Is(err, release.ErrDamaged) {
			continue
		} else if err != nil {
			return inv, err
		}
		for _, o := range rendered.All() {
			entry := o.Entry()
			// Of an object that only failed runs name, it is no longer known whether they made it.
			before, seen := inv.Entries[o.Ref]
			entry.Adopted = !rev.Good() && (!seen || before.Adopted)
			inv.Entries[o.Ref] = entry
		}
	}
	return inv, nil
}
