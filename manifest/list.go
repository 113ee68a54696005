package manifest

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fields"
)

// listItems returns the items of a List. Those of a typed list, such as RoleList, may leave their kind to it.
func listItems(obj *unstructured.Unstructured) (items []any, isList bool) {
	kind, isList := strings.CutSuffix(obj.GetKind(), "List")
	value, present := obj.Object["items"]
	items, ok := value.([]any)
	// A custom kind may end in List without being one. It has a name, which a list lacks.
	custom := kind != "" && obj.GetName() != "" && builtInType(obj) == nil
	if !isList || !present || (!ok && value != nil) || custom {
		return nil, false
	}
	for _, item := range items {
		if m, ok := item.(map[string]any); ok {
			if kind != "" && m["kind"] == nil && m["apiVersion"] == nil {
				m["kind"], m["apiVersion"] = kind, obj.GetAPIVersion()
			}
			inherit(m, obj.Object)
		}
	}
	return items, true
}

// inherit gives an item those annotations of its list that say how to handle it. An item's own annotation of ours
// wins. Of Helm's the list's does, since Helm reads no other.
func inherit(item, list map[string]any) {
	for key, value := range fields.Map(list, "metadata", "annotations") {
		ours := strings.HasPrefix(key, "davit.dev/")
		if !ours && !strings.HasPrefix(key, helmHook) && key != helmResourcePolicy {
			continue
		}
		// Metadata that is no mapping is reported with the item.
		if annotations, err := mappingAt(item, "metadata", "annotations"); err == nil && (!ours || annotations[key] == nil) {
			annotations[key] = value
		}
	}
}
