package record

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Inventory lists every object that a release may have in the cluster. Each run extends it before its first
// write, and it is never trimmed with the history, so nothing is orphaned.
type Inventory struct {
	Entries map[kube.Ref]Entry
	// Values repeats those of revision ValuesOf, so that an upgrade can reuse them without reading that revision.
	Values     json.RawMessage
	ValueTypes string
	ValuesOf   int
}

// Entry is what is known of one object.
type Entry struct {
	// Version is the API version last written. It is a hint: the cluster need not serve it any more.
	Version string `json:"version,omitempty"`
	// UID is empty until a run has seen the object as its own.
	UID string `json:"uid,omitempty"`
	// Digest is that of the manifest last applied. It is empty if a run has meant to write the object since the last success.
	Digest string `json:"digest,omitempty"`
	// Fingerprint is that of the live metadata after the last apply.
	Fingerprint string `json:"fingerprint,omitempty"`
	Stage       int    `json:"stage,omitempty"`
	Hook        bool   `json:"hook,omitempty"`
	// Keep says that the stored manifest has a keep mark.
	Keep bool `json:"keep,omitempty"`
	// Adopted marks an object that existed before, and that no successful run has included yet. It is never deleted.
	Adopted bool `json:"adopted,omitempty"`
	// Shared marks a CRD that the release needs, and that it or another may own.
	Shared bool `json:"shared,omitempty"`
	// Home marks the release's own namespace, when it is ours but in no manifest.
	Home bool `json:"home,omitempty"`
	// Carried is set while a StatefulSet is replaced around its pods, and has the fields that others had set on it.
	Carried string `json:"carried,omitempty"`
}

type wireInventory struct {
	Entries    []wireEntry     `json:"entries"`
	Values     json.RawMessage `json:"values,omitempty"`
	ValueTypes string          `json:"valueTypes,omitempty"`
	ValuesOf   int             `json:"valuesOf,omitempty"`
}

type wireEntry struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Entry
}

// WriteInventory stores an inventory as a blob.
func WriteInventory(ctx context.Context, l *Lock[Release], inv Inventory) (Blob, error) {
	return encode(ctx, l, inv.Encode)
}

// Encode writes the inventory's stored form.
func (inv Inventory) Encode(w io.Writer) error {
	wire := wireInventory{Entries: make([]wireEntry, 0, len(inv.Entries)), Values: inv.Values, ValueTypes: inv.ValueTypes, ValuesOf: inv.ValuesOf}
	for _, ref := range slices.SortedFunc(maps.Keys(inv.Entries), kube.Ref.Compare) {
		wire.Entries = append(wire.Entries, wireEntry{ref.Group, ref.Kind, ref.Namespace, ref.Name, inv.Entries[ref]})
	}
	return json.NewEncoder(w).Encode(wire)
}

// ReadInventory returns the inventory that the head names, which is empty if there is no release.
func ReadInventory(ctx context.Context, s Store[Release], head *Head[Release]) (Inventory, error) {
	var wire wireInventory
	if blob := head.State.Inventory; len(blob.Chunks) > 0 {
		if err := decode(ctx, s, head.Key, blob, func(d *json.Decoder) error { return d.Decode(&wire) }); err != nil {
			return Inventory{}, errors.Wrapf(err, "the inventory of release %s", head.Key)
		}
	} else if len(head.State.Revisions) > 0 {
		return Inventory{}, errors.Wrapf(release.ErrDamaged, "release %s has no inventory", head.Key)
	}
	inv := Inventory{Entries: make(map[kube.Ref]Entry, len(wire.Entries)), Values: wire.Values, ValueTypes: wire.ValueTypes, ValuesOf: wire.ValuesOf}
	for _, e := range wire.Entries {
		inv.Entries[kube.Ref{Group: e.Group, Kind: e.Kind, Namespace: e.Namespace, Name: e.Name}] = e.Entry
	}
	return inv, nil
}
