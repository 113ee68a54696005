package rollback

import (
	"cmp"
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

const (
	// recordTime bounds the reading of a release's records: an undo is often urgent, and can do without them.
	recordTime = 5 * time.Second
	// finishTime bounds the hand-over to a release, which outlasts the caller's context.
	finishTime = 10 * time.Second
)

// owner returns the release that the workload belongs to, and that release's field manager. Labels alone prove
// nothing, since operators copy them to objects of their own.
func (u *undo) owner(ctx context.Context) (release.Key, string) {
	labels, entries := u.live.GetLabels(), u.live.GetManagedFields()
	key := release.Key{Namespace: labels[release.LabelNamespace], Name: labels[release.LabelName]}
	if record.CheckKey(record.KindRelease, key) != nil {
		return release.Key{}, ""
	}
	ctx, cancel := context.WithTimeout(ctx, recordTime)
	defer cancel()
	var manager string
	store := u.engine.Releases()
	err := store.View(ctx, key, func(head *record.Head[record.Release]) error {
		if !head.Exists() {
			return release.ErrNotFound
		}
		recorded := cmp.Or(head.State.Manager, u.settings.FieldManager)
		identity := object.Identity{Key: key, Manager: recorded}
		if identity.Owns(u.live, "") {
			manager = recorded
			return nil
		}
		inventory, err := record.ReadInventory(ctx, store, head)
		if err == nil && identity.Owns(u.live, inventory.Entries[u.ref].UID) {
			manager = recorded
		}
		return err
	})
	if err != nil { // the records are in other storage, or the caller may not read them
		manager = object.Labeller(entries)
	}
	if manager == "" {
		return release.Key{}, ""
	}
	return key, manager
}

// handOver gives the fields that the undo wrote to the release's manager, because an apply removes only what no
// other manager holds. The server credits a change to whoever makes it, so this takes a write of its own.
// If that never happens, the next upgrade takes the fields over, which a dry run such as Drift cannot.
func (u *undo) handOver(ctx context.Context) error {
	if u.manager == "" {
		return nil
	}
	ctx, cancel := apiserver.WithTimeout(context.WithoutCancel(ctx), finishTime)
	defer cancel()
	uid := u.live.GetUID()
	return u.patch(ctx, false, func() ([]operation, error) {
		if entries := handedOver(u.live.GetManagedFields(), u.manager); len(entries) > 0 && u.live.GetUID() == uid {
			return []operation{set("/metadata/managedFields", entries)}, nil
		}
		return nil, nil
	})
}

func handedOver(entries []fields.Entry, manager string) []fields.Entry {
	var written time.Time
	moved := fields.Move(entries, manager, appsv1.SchemeGroupVersion.String(), func(e *fields.Entry) *fieldpath.Set {
		if e.Manager != object.ManagerUndo {
			return nil
		}
		if e.Time != nil {
			written = e.Time.Time
		}
		return fields.Owned(e)
	})
	// The entry now stands for the last write to the template, which a waiter goes by.
	if entry := fields.Applied(moved, manager); entry != nil && (entry.Time == nil || entry.Time.Time.Before(written)) {
		entry.Time = &metav1.Time{Time: written}
	}
	return moved
}

// markDrift returns the edit that tells the release of the undo. If only values or their order change, its entry
// in managedFields ends up with the same fields as before, which leaves the entry's time, in whole seconds.
// This has to go with the template: the server ignores a write that changes nothing but such a time.
func (u *undo) markDrift() []operation {
	entries := u.live.GetManagedFields()
	entry := fields.Applied(entries, u.manager)
	if u.manager == "" || entry == nil || entry.Time == nil {
		return nil
	}
	entry.Time = &metav1.Time{Time: entry.Time.Add(time.Second)}
	return []operation{set("/metadata/managedFields", entries)}
}
