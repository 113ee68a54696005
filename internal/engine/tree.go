package engine

import (
	"slices"

	"github.com/davit/davit/internal/fields"
)

// tree is an object, or part of one, as JSON decodes it.
type tree = map[string]any

// at returns the map at path, or nil.
func at(t tree, path ...string) tree { return fields.Map(t, path...) }

// text returns the string at path, or "".
func text(t tree, path ...string) string {
	s, _ := at(t, path[:len(path)-1]...)[path[len(path)-1]].(string)
	return s
}

// list returns the list at path, or nil.
func list(t tree, path ...string) []any {
	l, _ := at(t, path[:len(path)-1]...)[path[len(path)-1]].([]any)
	return l
}

// items returns the maps in the list at path.
func items(t tree, path ...string) []tree {
	var maps []tree
	for _, item := range list(t, path...) {
		if m, ok := item.(tree); ok {
			maps = append(maps, m)
		}
	}
	return maps
}

// ensure returns the map at path, which it creates if need be.
func ensure(t tree, path ...string) tree {
	for _, key := range path {
		next, ok := t[key].(tree)
		if !ok {
			next = tree{}
			t[key] = next
		}
		t = next
	}
	return t
}

// stringMap returns the strings in the map at path.
func stringMap(t tree, path ...string) map[string]string {
	out := map[string]string{}
	for k, v := range at(t, path...) {
		if s, ok := v.(string); ok {
			out[k] = s
		}
	}
	return out
}

// hasNull reports whether any map in v holds a null.
func hasNull(v any) bool {
	switch v := v.(type) {
	case tree:
		for _, child := range v {
			if child == nil || hasNull(child) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(v, hasNull)
	}
	return false
}

// withoutNulls copies t without the nulls in its maps. In the maps of the given names, which hold strings, a null
// is the empty string, as it is in a plain create.
func withoutNulls(t tree, stringMaps []string) tree {
	var clone func(v any, ofStrings bool) any
	clone = func(v any, ofStrings bool) any {
		switch v := v.(type) {
		case tree:
			out := make(tree, len(v))
			for key, child := range v {
				if child != nil {
					out[key] = clone(child, slices.Contains(stringMaps, key))
				} else if ofStrings {
					out[key] = ""
				}
			}
			return out
		case []any:
			out := make([]any, len(v))
			for i, child := range v {
				out[i] = clone(child, false)
			}
			return out
		}
		return v
	}
	out, _ := clone(t, false).(tree)
	return out
}
