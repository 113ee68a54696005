package manifest

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"
)

// fieldPath leads from an object to one of its values.
type fieldPath []pathStep

type pathStep struct {
	key     string
	index   int
	isIndex bool
}

func (p fieldPath) String() string {
	var b strings.Builder
	for _, step := range p {
		switch step.key = clip(step.key); {
		case step.isIndex:
			b.WriteString("[" + strconv.Itoa(step.index) + "]")
		case strings.ContainsAny(step.key, "./ ") || !strconv.CanBackquote(step.key):
			b.WriteString("[" + strconv.Quote(step.key) + "]")
		default:
			b.WriteString("." + step.key)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// mistyped is a value of the wrong type. Its text never holds the value, which may be secret.
type mistyped struct {
	path fieldPath
	text string
}

// stringChecker finds what YAML made a boolean or a number where Kubernetes wants a string. The server would
// refuse it too, but without a line, and quoting the value. It is not safe for concurrent use.
type stringChecker struct {
	// fields caches the JSON fields of struct types.
	fields map[reflect.Type]map[string]reflect.Type
	path   fieldPath
	found  []mistyped
}

// builtInType returns the Go type of obj's kind, or nil if client-go has none.
func builtInType(obj *unstructured.Unstructured) reflect.Type {
	return scheme.Scheme.AllKnownTypes()[obj.GroupVersionKind()]
}

// check looks at obj as a t, or at its metadata alone if t is nil.
func (s *stringChecker) check(obj map[string]any, t reflect.Type) []mistyped {
	if t == nil {
		t = reflect.TypeFor[metav1.PartialObjectMetadata]()
	}
	s.found = nil
	s.walk(obj, t)
	slices.SortFunc(s.found, func(a, b mistyped) int { return strings.Compare(a.text, b.text) })
	return s.found
}

func (s *stringChecker) walk(value any, t reflect.Type) {
	if value == nil {
		return
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		s.walk(value, t.Elem())
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		if _, ok := value.(string); !ok {
			s.report(value, "a string: put the value in quotes")
		}
	case kind == reflect.Slice:
		list, _ := value.([]any)
		for i, item := range list {
			s.enter(pathStep{index: i, isIndex: true}, item, t.Elem())
		}
	case kind == reflect.Map:
		m, ok := value.(map[string]any)
		if !ok {
			s.report(value, "a mapping: write key: value on each line")
		}
		for key, item := range m {
			s.enter(pathStep{key: key}, item, t.Elem())
		}
	case kind == reflect.Struct:
		m, _ := value.(map[string]any)
		fields := s.fieldsOf(t)
		for key, item := range m {
			if field := fields[key]; field != nil {
				s.enter(pathStep{key: key}, item, field)
			}
		}
	}
}

func (s *stringChecker) enter(step pathStep, value any, t reflect.Type) {
	s.path = append(s.path, step)
	s.walk(value, t)
	s.path = s.path[:len(s.path)-1]
}

func (s *stringChecker) report(value any, want string) {
	if len(s.found) <= maxFindings {
		text := fmt.Sprintf("%s is read as %s, but must be %s", s.path, typeName(value), want)
		s.found = append(s.found, mistyped{path: slices.Clone(s.path), text: text})
	}
}

func (s *stringChecker) fieldsOf(t reflect.Type) map[string]reflect.Type {
	fields, known := s.fields[t]
	if known {
		return fields
	}
	fields = map[string]reflect.Type{}
	for name, field := range jsonFields(t) {
		fields[name] = field.Type
	}
	if s.fields == nil {
		s.fields = map[reflect.Type]map[string]reflect.Type{}
	}
	s.fields[t] = fields
	return fields
}

// jsonFields returns a struct's fields by their JSON names, inlined ones included. A type that decodes itself,
// such as a quantity, has none.
func jsonFields(t reflect.Type) map[string]reflect.StructField {
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil
	}
	fields := map[string]reflect.StructField{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" {
			fields[name] = field
		} else if field.Anonymous && field.Type.Kind() == reflect.Struct {
			for name, inner := range jsonFields(field.Type) {
				inner.Index = slices.Concat(field.Index, inner.Index)
				fields[name] = inner
			}
		}
	}
	return fields
}

func typeName(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case bool:
		return "a boolean"
	case int64, float64:
		return "a number"
	case string:
		return "text"
	case []any:
		return "a list"
	default:
		return "a mapping"
	}
}
