package object

import (
	"slices"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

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

// stringMapsOf names the fields of a built-in kind that map keys to strings.
func stringMapsOf(ref kube.Ref) []string {
	switch ref.Kind {
	case ConfigMap, Secret:
		return []string{"data", "binaryData", "stringData"}
	case "StorageClass", "VolumeAttributesClass":
		return []string{"parameters"}
	case Service:
		return []string{"selector"}
	}
	return []string{"labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes"}
}

// DropNulls removes the nulls that a plain create would drop and an apply refuses: all but those in nullable
// or free-form fields, where a null can carry meaning.
func DropNulls(value any, schema tree) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			DropNulls(item, fields.Map(schema, "items"))
		}
	case tree:
		for name, child := range v {
			field, known := fieldSchema(schema, name)
			switch {
			case known && field == nil:
			case child == nil && field["nullable"] != true:
				delete(v, name)
			default:
				DropNulls(child, field)
			}
		}
	}
}
