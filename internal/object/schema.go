package object

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
)

// fieldSchema returns the schema of an object's field. A known field with no schema may hold anything.
func fieldSchema(schema tree, name string) (field tree, known bool) {
	if field = fields.Map(schema, "properties", name); field != nil {
		return field, true
	}
	if field = fields.Map(schema, "additionalProperties"); field != nil {
		return field, true
	}
	embedded := schema["x-kubernetes-embedded-resource"] == true && isTypeOrMetadata(name)
	return nil, embedded || schema["additionalProperties"] == true || schema["x-kubernetes-preserve-unknown-fields"] == true
}

func isTypeOrMetadata(name string) bool {
	return name == "apiVersion" || name == "kind" || name == "metadata"
}

// CheckResource judges a custom resource by a schema that the server does not have yet. It knows unknown
// fields, types, enums and, for a new object, required fields; the rest is left to the server.
func CheckResource(obj, schema tree, isNew bool) error {
	if schema == nil {
		return nil
	}
	root := maps.Clone(schema)
	root["x-kubernetes-embedded-resource"] = true
	if problems := checkValue(obj, root, "", isNew); len(problems) > 0 {
		return errs.Invalid("by its new CRD, %s", strings.Join(problems, "; "))
	}
	return nil
}

func checkValue(value any, schema tree, path string, isNew bool) (problems []string) {
	if value == nil || schema == nil || path == ".metadata" {
		return nil
	}
	if want := fields.Text(schema, "type"); want != "" && !hasType(value, want) {
		return []string{fmt.Sprintf("%s must be of type %s", path, want)}
	}
	if enum := fields.List(schema, "enum"); enum != nil && !slices.ContainsFunc(enum, func(e any) bool { return fmt.Sprint(e) == fmt.Sprint(value) }) {
		return []string{fmt.Sprintf("%s must be one of %v", path, enum)}
	}
	switch v := value.(type) {
	case []any:
		for i, item := range v {
			problems = append(problems, checkValue(item, fields.Map(schema, "items"), fmt.Sprintf("%s[%d]", path, i), isNew)...)
		}
	case tree:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			field, known := fieldSchema(schema, name)
			if !known && v[name] != nil {
				problems = append(problems, fmt.Sprintf("%s.%s is not a known field", path, name))
			}
			problems = append(problems, checkValue(v[name], field, path+"."+name, isNew)...)
		}
		for _, required := range fields.List(schema, "required") {
			name := fmt.Sprint(required)
			if _, has := v[name]; isNew && !has && fields.Map(schema, "properties", name)["default"] == nil {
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
