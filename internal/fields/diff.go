package fields

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Difference is a field that differs between two objects. A nil side is absent.
type Difference struct {
	Path     Path
	Old, New any
}

// YAML returns a side of a difference as a plan shows it.
func YAML(value any) string {
	if value == nil {
		return ""
	}
	out, err := yaml.Marshal(value)
	if err != nil {
		return "(" + err.Error() + ")"
	}
	return strings.TrimSuffix(string(out), "\n")
}

// Diff returns the smallest fields that differ. Lists of named items are compared by name.
func Diff(from, to map[string]any) []Difference {
	return diff(nil, from, to)
}

func diff(at Path, from, to any) []Difference {
	if reflect.DeepEqual(from, to) {
		return nil
	}
	var found []Difference
	switch a := from.(type) {
	case map[string]any:
		if b, ok := to.(map[string]any); ok {
			for _, k := range union(a, b) {
				found = append(found, diff(slices.Concat(at, Names(k)), a[k], b[k])...)
			}
		}
	case []any:
		if b, ok := to.([]any); ok {
			found = diffLists(at, a, b)
		}
	}
	if len(found) == 0 { // scalars, different types, or the same items in another order
		return []Difference{{Path: at, Old: from, New: to}}
	}
	return found
}

func diffLists(at Path, from, to []any) (found []Difference) {
	if a, b := byName(from), byName(to); a != nil && b != nil {
		for _, name := range union(a, b) {
			found = append(found, diff(slices.Concat(at, Path{keyed("name", name)}), a[name], b[name])...)
		}
		return found
	}
	if len(from) == len(to) {
		for i := range from {
			found = append(found, diff(slices.Concat(at, Path{fieldpath.PathElement{Index: &i}}), from[i], to[i])...)
		}
	}
	return found
}

// byName returns nil unless every item has a name of its own.
func byName(list []any) map[string]any {
	named := make(map[string]any, len(list))
	for _, item := range list {
		m, _ := item.(map[string]any)
		name, ok := m["name"].(string)
		if !ok || named[name] != nil {
			return nil
		}
		named[name] = item
	}
	return named
}

func union(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
