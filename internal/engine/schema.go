package engine

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// fieldSchema returns the schema of an object's field. A known field with no schema may hold anything.
func fieldSchema(schema tree, name string) (field tree, known bool) {
	if field = at(schema, "properties", name); field != nil {
		return field, true
	}
	if field = at(schema, "additionalProperties"); field != nil {
		return field, true
	}
	embedded := schema["x-kubernetes-embedded-resource"] == true && isTypeOrMetadata(name)
	return nil, embedded || schema["additionalProperties"] == true || schema["x-kubernetes-preserve-unknown-fields"] == true
}

func isTypeOrMetadata(name string) bool {
	return name == "apiVersion" || name == "kind" || name == "metadata"
}

// dropNulls removes the nulls that a plain create would drop and an apply refuses: all but those in nullable
// or free-form fields, where a null can carry meaning.
func dropNulls(value any, schema tree) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			dropNulls(item, at(schema, "items"))
		}
	case tree:
		for name, child := range v {
			field, known := fieldSchema(schema, name)
			switch {
			case known && field == nil:
			case child == nil && field["nullable"] != true:
				delete(v, name)
			default:
				dropNulls(child, field)
			}
		}
	}
}

// checkResource judges a custom resource by a schema that the server does not have yet. It knows unknown
// fields, types, enums and, for a new object, required fields; the rest is left to the server.
func checkResource(obj, schema tree, isNew bool) error {
	if schema == nil {
		return nil
	}
	root := maps.Clone(schema)
	root["x-kubernetes-embedded-resource"] = true
	if problems := checkValue(obj, root, "", isNew); len(problems) > 0 {
		return Invalid("by its new CRD, %s", strings.Join(problems, "; "))
	}
	return nil
}

func checkValue(value any, schema tree, path string, isNew bool) (problems []string) {
	if value == nil || schema == nil || path == ".metadata" {
		return nil
	}
	if want := text(schema, "type"); want != "" && !hasType(value, want) {
		return []string{fmt.Sprintf("%s must be of type %s", path, want)}
	}
	if enum := list(schema, "enum"); enum != nil && !slices.ContainsFunc(enum, func(e any) bool { return fmt.Sprint(e) == fmt.Sprint(value) }) {
		return []string{fmt.Sprintf("%s must be one of %v", path, enum)}
	}
	switch v := value.(type) {
	case []any:
		for i, item := range v {
			problems = append(problems, checkValue(item, at(schema, "items"), fmt.Sprintf("%s[%d]", path, i), isNew)...)
		}
	case tree:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			field, known := fieldSchema(schema, name)
			if !known && v[name] != nil {
				problems = append(problems, fmt.Sprintf("%s.%s is not a known field", path, name))
			}
			problems = append(problems, checkValue(v[name], field, path+"."+name, isNew)...)
		}
		for _, required := range list(schema, "required") {
			name := fmt.Sprint(required)
			if _, has := v[name]; isNew && !has && at(schema, "properties", name)["default"] == nil {
				problems = append(problems, fmt.Sprintf("%s.%s is required", path, name))
			}
		}
	}
	return problems
}

func hasType(value any, want string) bool {
	switch v := value.(type) {
	case tree:
		return want == "object"
	case []any:
		return want == "array"
	case string:
		return want == "string"
	case bool:
		return want == "boolean"
	case float64:
		return want == "number" || (want == "integer" && v == math.Trunc(v))
	}
	return want == "integer" || want == "number"
}
