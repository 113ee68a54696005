// Package fields works with paths into objects, the differences between objects, and managedFields.
package fields

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// Path leads to a field: by names through maps, and by keys or positions through lists.
type Path = fieldpath.Path

// Names returns the path through the given map keys.
func Names(names ...string) Path {
	p := make(Path, len(names))
	for i := range names {
		p[i].FieldName = &names[i]
	}
	return p
}

func keyed(name, want string) fieldpath.PathElement {
	return fieldpath.PathElement{Key: &value.FieldList{{Name: name, Value: value.NewValueInterface(want)}}}
}

// Parse reads paths such as spec.containers[name=app].env or metadata.labels["a.b/c"], separated by commas or spaces.
func Parse(list string) ([]Path, error) {
	if list == "" {
		return nil, nil
	}
	element := regexp.MustCompile(`^(?:\.?([\w/-]+)|\["([^"]+)"\]|\[(\w+)=([^\]]+)\])`)
	const separators = ", \t\r\n"
	var paths []Path
	for rest := strings.TrimLeft(list, separators); rest != ""; rest = strings.TrimLeft(rest, separators) {
		var p Path
		for rest != "" && !strings.ContainsRune(separators, rune(rest[0])) {
			m := element.FindStringSubmatch(rest)
			if m == nil || strings.HasPrefix(m[1], "/") {
				return nil, errors.Errorf(`cannot read a path at %q: write it like spec.containers[name=app].image or metadata.labels["a.b/c"]`, rest)
			}
			if m[3] != "" {
				p = append(p, keyed(m[3], strings.Trim(m[4], `"`)))
			} else {
				p = append(p, Names(m[1]+m[2])...)
			}
			rest = rest[len(m[0]):]
		}
		paths = append(paths, p)
	}
	return paths, nil
}

// String writes a path in the form that Parse reads.
func String(p Path) string {
	var b strings.Builder
	for _, e := range p {
		switch {
		case e.FieldName != nil && strings.ContainsAny(*e.FieldName, `./[]", `):
			b.WriteString("[" + strconv.Quote(*e.FieldName) + "]")
		case e.FieldName != nil:
			b.WriteString("." + *e.FieldName)
		case e.Key != nil:
			var keys []string
			for _, k := range *e.Key {
				keys = append(keys, fmt.Sprint(k.Name, "=", k.Value.Unstructured()))
			}
			b.WriteString("[" + strings.Join(keys, ",") + "]")
		default:
			b.WriteString(e.String())
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// position returns the index in list that e selects, or -1.
func position(list []any, e fieldpath.PathElement) int {
	if e.Index != nil && *e.Index < len(list) {
		return *e.Index
	}
	return slices.IndexFunc(list, func(item any) bool {
		if e.Value != nil {
			return fmt.Sprint(item) == fmt.Sprint((*e.Value).Unstructured())
		}
		m, ok := item.(map[string]any)
		if !ok || e.Key == nil {
			return false
		}
		matched := false
		for _, k := range *e.Key {
			// A manifest may leave out a key that has a default, such as a port's protocol.
			if v, has := m[k.Name]; has {
				if matched = fmt.Sprint(v) == fmt.Sprint(k.Value.Unstructured()); !matched {
					return false
				}
			}
		}
		return matched
	})
}

func child(node any, e fieldpath.PathElement) (any, bool) {
	switch n := node.(type) {
	case map[string]any:
		if e.FieldName != nil {
			v, ok := n[*e.FieldName]
			return v, ok
		}
	case []any:
		if i := position(n, e); i >= 0 {
			return n[i], true
		}
	}
	return nil, false
}

// Get returns the value at p.
func Get(node any, p Path) (v any, found bool) {
	for _, e := range p {
		if node, found = child(node, e); !found {
			return nil, false
		}
	}
	return node, true
}

// Set puts v at p, or removes the field if v is nil. It does nothing if the field's parent is absent.
func Set(obj map[string]any, p Path, v any) {
	if len(p) == 0 {
		return
	}
	last, above := p[len(p)-1], p[:len(p)-1]
	switch parent, _ := Get(obj, above); parent := parent.(type) {
	case map[string]any:
		if last.FieldName != nil && v == nil {
			delete(parent, *last.FieldName)
		} else if last.FieldName != nil {
			parent[*last.FieldName] = v
		}
	case []any:
		if i := position(parent, last); i >= 0 && v == nil {
			Set(obj, above, slices.Delete(parent, i, i+1))
		} else if i >= 0 {
			parent[i] = v
		}
	}
}

// Within reports whether p is outer or lies below it. Two paths may select an item of obj by different keys.
func Within(obj map[string]any, p, outer Path) bool {
	if len(p) < len(outer) {
		return false
	}
	var node any = obj
	for i, e := range outer {
		if list, ok := node.([]any); !e.Equals(p[i]) && (!ok || position(list, e) < 0 || position(list, e) != position(list, p[i])) {
			return false
		}
		node, _ = child(node, e)
	}
	return true
}

// Overlap reports whether either path lies within the other.
func Overlap(obj map[string]any, a, b Path) bool { return Within(obj, a, b) || Within(obj, b, a) }

// Copy gives to the value that from has at p, or removes the field if from has none. It makes the maps and list items on the way.
func Copy(to, from Tree, p Path) {
	if v, found := Get(from, p); found {
		put(to, p, v)
	} else {
		Set(to, p, nil)
	}
}

func put(node any, p Path, v any) any {
	if len(p) == 0 {
		return v
	}
	if name := p[0].FieldName; name != nil {
		m, _ := node.(Tree)
		if m == nil {
			m = Tree{}
		}
		m[*name] = put(m[*name], p[1:], v)
		return m
	}
	list, _ := node.([]any)
	if i := position(list, p[0]); i >= 0 {
		list[i] = put(list[i], p[1:], v)
		return list
	}
	item := Tree{}
	if p[0].Key != nil {
		for _, k := range *p[0].Key {
			item[k.Name] = k.Value.Unstructured()
		}
	}
	return append(list, put(item, p[1:], v))
}
