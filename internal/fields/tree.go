package fields

// Tree is an object, or part of one, as JSON decodes it.
type Tree = map[string]any

// Map returns the map at a path of keys, without copying it, or nil.
func Map(t Tree, path ...string) Tree {
	for _, key := range path {
		t, _ = t[key].(Tree)
	}
	return t
}

// Text returns the string at path, or "".
func Text(t Tree, path ...string) string {
	s, _ := Map(t, path[:len(path)-1]...)[path[len(path)-1]].(string)
	return s
}

// List returns the list at path, or nil.
func List(t Tree, path ...string) []any {
	l, _ := Map(t, path[:len(path)-1]...)[path[len(path)-1]].([]any)
	return l
}

// Items returns the maps in the list at path.
func Items(t Tree, path ...string) (maps []Tree) {
	for _, item := range List(t, path...) {
		if m, ok := item.(Tree); ok {
			maps = append(maps, m)
		}
	}
	return maps
}

// Strings returns the strings in the map at path.
func Strings(t Tree, path ...string) map[string]string {
	out := map[string]string{}
	for k, v := range Map(t, path...) {
		if s, ok := v.(string); ok {
			out[k] = s
		}
	}
	return out
}

// Ensure returns the map at path, which it creates if need be.
func Ensure(t Tree, path ...string) Tree {
	for _, key := range path {
		if Map(t, key) == nil {
			t[key] = Tree{}
		}
		t = Map(t, key)
	}
	return t
}
