package wait

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// These read an object without copying it, and take a field of the wrong type for absent.

func lookup(obj map[string]any, path ...string) any {
	v, _, _ := unstructured.NestedFieldNoCopy(obj, path...)
	return v
}

func text(obj map[string]any, path ...string) string {
	s, _ := lookup(obj, path...).(string)
	return s
}

func number(obj map[string]any, path ...string) int64 {
	n, _ := lookup(obj, path...).(int64)
	return n
}

func entries(obj map[string]any, path ...string) []map[string]any {
	list, _ := lookup(obj, path...).([]any)
	var out []map[string]any
	for _, entry := range list {
		if m, ok := entry.(map[string]any); ok {
			out = append(out, m)
		}
	}
	return out
}
