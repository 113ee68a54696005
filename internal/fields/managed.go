package fields

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Entry is one manager's claim on an object.
type Entry = metav1.ManagedFieldsEntry

// Applied returns the manager's Apply entry for the object itself, or nil.
func Applied(entries []Entry, manager string) *Entry {
	for i, e := range entries {
		if e.Manager == manager && e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == "" {
			return &entries[i]
		}
	}
	return nil
}

// Raw returns the entry's fields as JSON, or nil.
func Raw(e *Entry) []byte {
	if e == nil || e.FieldsV1 == nil {
		return nil
	}
	raw, _ := e.FieldsV1.MarshalJSON() // the server validates managedFields
	return raw
}

// Owned returns the entry's fields. It is empty for a nil entry.
func Owned(e *Entry) *fieldpath.Set {
	set := fieldpath.NewSet()
	if raw := Raw(e); len(raw) > 0 {
		_ = set.FromJSON(bytes.NewReader(raw)) // the server validates managedFields
	}
	return set
}

// Paths returns the members of set. Its own iterator cannot be left early.
func Paths(set *fieldpath.Set) (paths []Path) {
	set.Iterate(func(p Path) { paths = append(paths, p.Copy()) })
	return paths
}

// Filter returns the members of set that keep accepts.
func Filter(set *fieldpath.Set, keep func(Path) bool) *fieldpath.Set {
	kept := fieldpath.NewSet()
	for p := range set.All() {
		if keep(p) {
			kept.Insert(p.Copy())
		}
	}
	return kept
}

// Move returns entries with fields moved to the Apply entry of the manager to, which is added if need be.
// take returns the fields that an entry gives up, or nil. An entry that is left with none is dropped.
func Move(entries []Entry, to, apiVersion string, take func(*Entry) *fieldpath.Set) []Entry {
	target := Entry{Manager: to, Operation: metav1.ManagedFieldsOperationApply, APIVersion: apiVersion, FieldsType: "FieldsV1"}
	existing := Applied(entries, to)
	if existing != nil {
		target = *existing
	}
	gained := Owned(existing)
	var out []Entry
	for i, e := range entries {
		if &entries[i] == existing {
			continue
		}
		if taken := take(&e); taken != nil && !taken.Empty() {
			gained = gained.Union(taken)
			left := Owned(&e).Difference(taken)
			if left.Empty() {
				continue
			}
			e = with(e, left)
		}
		out = append(out, e)
	}
	if gained.Empty() {
		return out
	}
	return append(out, with(target, gained))
}

// Part returns the entry with only those of its fields that are in set, and whether there are any.
func Part(e Entry, set *fieldpath.Set) (Entry, bool) {
	part := Owned(&e).Intersection(set)
	return with(e, part), !part.Empty()
}

// Add returns entries with the fields of e given to its manager, whose entry keeps its time.
func Add(entries []Entry, e Entry) []Entry {
	i := slices.IndexFunc(entries, func(o Entry) bool {
		return o.Manager == e.Manager && o.Operation == e.Operation && o.Subresource == e.Subresource
	})
	if entries = slices.Clone(entries); i < 0 {
		return append(entries, e)
	}
	entries[i] = with(entries[i], Owned(&entries[i]).Union(Owned(&e)))
	return entries
}

// Restamp returns entries with those that name one of the stale versions moved to another of the same group.
func Restamp(entries []Entry, stale []string, to schema.GroupVersion) []Entry {
	entries = slices.Clone(entries)
	for i, e := range entries {
		if slices.Contains(stale, strings.TrimPrefix(e.APIVersion, to.Group+"/")) {
			entries[i].APIVersion = to.String()
		}
	}
	return entries
}

// AsManaged returns the path to a field of obj with the keys by which its entries select list items, as far as any does.
func AsManaged(obj Tree, entries []Entry, field Path) Path {
	parent := field[:len(field)-1]
	for _, e := range entries {
		for _, p := range Paths(Owned(&e)) {
			if Within(obj, p, parent) {
				return append(p[:len(parent)], field[len(parent)])
			}
		}
	}
	return field
}

// Holding returns an entry of no manager with these fields.
func Holding(set *fieldpath.Set) Entry { return with(Entry{}, set) }

func with(e Entry, set *fieldpath.Set) Entry {
	raw, _ := set.ToJSON() // a set that was parsed can be written
	e.FieldsV1 = &metav1.FieldsV1{}
	_ = json.Unmarshal(raw, e.FieldsV1)
	return e
}

// Loss is a field that an apply takes from another manager.
type Loss struct {
	Path    Path
	Manager string
}

// Taken compares managedFields before and after a forced apply by manager, and returns what it took from others.
func Taken(before, after []Entry, manager string) []Loss {
	var losses []Loss
	ours := Applied(before, manager)
	for i := range before {
		was := &before[i]
		if was == ours {
			continue
		}
		var is *Entry
		if j := slices.IndexFunc(after, func(e Entry) bool {
			return e.Manager == was.Manager && e.Operation == was.Operation && e.Subresource == was.Subresource && e.APIVersion == was.APIVersion
		}); j >= 0 {
			is = &after[j]
		}
		if bytes.Equal(Raw(was), Raw(is)) {
			continue
		}
		for p := range Owned(was).Difference(Owned(is)).Intersection(Owned(Applied(after, manager))).Leaves().All() {
			losses = append(losses, Loss{Path: p.Copy(), Manager: was.Manager})
		}
	}
	return losses
}

// Mentions reports whether the entry has a field of that name anywhere. It is a cheap test that spares parsing.
func Mentions(e *Entry, name string) bool { return bytes.Contains(Raw(e), []byte(`"f:`+name+`"`)) }
