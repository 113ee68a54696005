package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// ReadHead returns a release's head. One that was deleted from under its chunks is damage and not absence,
// unless none of the release's objects is left either. Only then does it need a discovery.
func (e Env) ReadHead(ctx context.Context, key release.Key) (*record.Head[record.Release], error) {
	head, err := e.Store.Salvage(ctx, key)
	switch {
	case err != nil || head.Damage == nil:
		return head, err
	case head.Exists():
		return nil, head.Damage
	}
	if e.API, err = e.API.Discover(ctx); err != nil {
		return nil, err
	}
	if found, unseen, err := e.labelled(ctx, object.Identity{Key: key}); err != nil || len(found)+len(unseen) > 0 {
		return nil, head.Damage
	}
	return head, nil
}

// ReadInventory returns the release's inventory. If that is damaged, it returns a rebuilt one along with the damage,
// or refuses if the rebuilt one may lack objects.
func (e Env) ReadInventory(ctx context.Context, head *record.Head[record.Release]) (inv record.Inventory, damage, err error) {
	inv, err = record.ReadInventory(ctx, e.Store, head)
	if errors.Is(err, release.ErrDamaged) {
		// It may only have been replaced since the head was read.
		if again, failure := e.Store.Head(ctx, head.Key); failure != nil || !again.SameChunks(head) {
			return inv, nil, err
		}
		var gap string
		damage = err
		if inv, gap, err = e.rebuildInventory(ctx, head); gap != "" {
			return inv, nil, fmt.Errorf("%w, and a rebuilt one would lack %s: repair the release, as a user who may list these or to do without them", damage, gap)
		}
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

// rebuildInventory goes by the revisions that can be read, and by labels for those that cannot or were trimmed.
// gap says which objects a damaged revision may have had that could not be looked for.
func (e Env) rebuildInventory(ctx context.Context, head *record.Head[record.Release]) (inv record.Inventory, gap string, err error) {
	inv.Entries = map[kube.Ref]record.Entry{}
	damaged, past := head.Damage != nil, apiserver.Sought{}
	for _, rev := range head.State.Revisions {
		rendered, err := e.renderStored(ctx, object.Renderer{Key: head.Key, APIs: e.API.APIs}, &rev)
		if errors.Is(err, release.ErrDamaged) {
			damaged = true
			continue
		} else if err != nil {
			return inv, "", err
		}
		for _, o := range rendered.WithTests() {
			entry := o.Entry()
			// Of an object that only failed runs name, only the object itself can show that they made it.
			before, seen := inv.Entries[o.Ref]
			entry.Adopted = !rev.Good() && rev.Operation != string(release.OperationRepair) && (!seen || before.Adopted)
			inv.Entries[o.Ref], past[o.Ref] = entry, entry.Version
			if rev.Number >= cmp.Or(head.State.Installed(), head.State.Newest()).Number {
				delete(past, o.Ref)
			}
		}
	}
	// What only earlier revisions name has mostly been pruned.
	live, sought := e.API.Observe(), maps.Clone(past)
	for ref, entry := range inv.Entries {
		if entry.Adopted {
			sought[ref] = entry.Version
		}
	}
	_ = live.Settle(ctx, sought) // what is not known stays as it is
	for ref, meta := range live.Objects {
		entry := inv.Entries[ref]
		if _, earlier := past[ref]; meta == nil && earlier {
			delete(inv.Entries, ref)
		} else if meta != nil && (object.Identity{Manager: head.State.Manager}).Made(meta) {
			entry.Adopted = false
			inv.Entries[ref] = entry
		}
	}
	if !damaged && head.State.Newest().Number == len(head.State.Revisions) {
		return inv, "", context.Cause(ctx)
	}
	found, unseen, err := e.labelled(ctx, object.Identity{Key: head.Key, Manager: head.State.Manager})
	for ref, entry := range found {
		if named, has := inv.Entries[ref]; has {
			named.UID = entry.UID
			entry = named
		}
		inv.Entries[ref] = entry
	}
	if damaged && len(unseen) > 0 && err == nil {
		const most = 5
		if gap = "any objects among " + strings.Join(unseen[:min(len(unseen), most)], ", "); len(unseen) > most {
			gap += fmt.Sprintf(" and %d more kinds", len(unseen)-most)
		}
	}
	return inv, gap, err
}

// labelled looks through every kind for the objects that are a release's by their labels and their field manager.
// If that is not known, any that has applied the labels will do. unseen names what could not be listed in full.
func (e Env) labelled(ctx context.Context, id object.Identity) (found map[kube.Ref]record.Entry, unseen []string, err error) {
	found = map[kube.Ref]record.Entry{}
	for _, gv := range apiserver.StoredButDown(e.API.APIs) {
		unseen = append(unseen, gv.String())
	}
	var mu sync.Mutex
	selector := labels.Set{release.LabelName: id.Key.Name, release.LabelNamespace: id.Key.Namespace}.String()
	err = parallel.Each(ctx, e.API.Limit(), apiserver.Stored(e.API.APIs), func(resource kube.Resource) error {
		visit := func(live *object.Meta) {
			// A restore brings back an operator's copies of the labels too, and those have a controller.
			id, restoredAs := id, "restored"
			if metav1.GetControllerOfNoCopy(live) != nil {
				restoredAs = ""
			} else if id.Manager == "" {
				id.Manager = object.Labeller(live.ManagedFields)
			}
			if ref := (kube.Ref{Group: resource.Group, Kind: resource.Kind, Namespace: live.Namespace, Name: live.Name}); id.Owns(live, restoredAs) {
				mu.Lock()
				defer mu.Unlock()
				found[ref] = record.Entry{
					Version: resource.Version, UID: string(live.UID), Home: ref == object.NamespaceRef(id.Key.Namespace),
					Hook: live.Annotations[manifest.AnnotationHook] != "" || live.Annotations["helm.sh/hook"] != "",
				}
			}
		}
		err := e.API.EachMeta(ctx, resource, "", selector, visit)
		if err == nil || ctx.Err() != nil {
			return err
		}
		if apierrors.IsForbidden(err) && resource.Namespaced {
			_ = e.API.EachMeta(ctx, resource, id.Key.Namespace, selector, visit) // it is unseen either way
		}
		mu.Lock()
		defer mu.Unlock()
		unseen = append(unseen, resource.GroupResource().String())
		return context.Cause(ctx)
	})
	slices.Sort(unseen)
	return found, unseen, err
}
