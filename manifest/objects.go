package manifest

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// Objects is a source of Go objects, typed or unstructured, and lists of them. A built-in type needs no TypeMeta;
// any other does. Unset fields, such as an empty status, are left out. The objects are copied at each rendering
// and never changed.
func Objects(objs ...runtime.Object) Source {
	objs = slices.Clone(objs)
	return SourceFunc(func(context.Context, Input) (*Bundle, error) {
		var out parsed
		for i, obj := range objs {
			out.addGoObject(obj, Origin{File: fmt.Sprintf("<object %d>", i+1)})
		}
		if err := out.err(); err != nil {
			return nil, err
		}
		return NewBundle(out.objects), nil
	})
}

func (p *parsed) addGoObject(in runtime.Object, at Origin) {
	if known, ok := in.(Object); ok {
		in, at = known.Unstructured, known.Origin
	}
	if v := reflect.ValueOf(in); in == nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
		p.failf(at, "the object is nil")
		return
	}
	if u, ok := in.(*unstructured.Unstructured); ok && u.IsList() {
		if list, err := u.ToList(); err == nil {
			in = list
		}
	}
	if meta.IsListType(in) {
		items, err := meta.ExtractList(in)
		if err != nil {
			p.add(&Error{Origin: at, Err: errors.Wrap(err, "read the list")})
		}
		first := len(p.objects)
		for _, item := range items {
			p.addGoObject(item, at)
		}
		if list, ok := in.(runtime.Unstructured); ok { // a typed list has no annotations
			content := list.UnstructuredContent()
			for _, item := range p.objects[first:] {
				inherit(item.Object, content)
			}
		}
		return
	}
	obj, err := fromGo(in, at)
	if err == nil {
		err = checkDecrypted(obj.Object, at)
	}
	if err != nil {
		p.add(err)
		return
	}
	dropServerFields(obj.Unstructured)
	p.objects = append(p.objects, obj)
}

func fromGo(in runtime.Object, at Origin) (Object, error) {
	if u, ok := in.(runtime.Unstructured); ok {
		return cloneObject(Object{Unstructured: &unstructured.Unstructured{Object: u.UnstructuredContent()}, Origin: at})
	}
	gvk := in.GetObjectKind().GroupVersionKind()
	if gvk.Kind == "" || gvk.Version == "" {
		kinds, _, err := scheme.Scheme.ObjectKinds(in)
		if err != nil {
			return Object{}, invalid(at, "a %T is not a built-in type: set APIVersion and Kind in its TypeMeta", in)
		}
		gvk = kinds[0]
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(in)
	if err != nil {
		return Object{}, &Error{Origin: at, Err: errors.Wrapf(err, "convert a %T", in)}
	}
	dropUnset(fields, reflect.ValueOf(in))
	delete(fields, "status")
	obj := Object{Unstructured: &unstructured.Unstructured{Object: fields}, Origin: at}
	obj.SetGroupVersionKind(gvk)
	return obj, nil
}

// dropUnset removes from value what only Go's zero values put there, such as `resources: {}` and `targetPort: 0`.
// A pointer to an empty struct, such as an emptyDir, was set on purpose and stays.
func dropUnset(value any, from reflect.Value) {
	from = reflect.Indirect(from)
	switch value := value.(type) {
	case []any:
		for i := 0; from.Kind() == reflect.Slice && i < min(len(value), from.Len()); i++ {
			dropUnset(value[i], from.Index(i))
		}
	case map[string]any:
		if from.Kind() != reflect.Struct {
			return
		}
		for name, field := range jsonFields(from.Type()) {
			v := from.FieldByIndex(field.Index)
			// The schema of a custom resource may require a struct that is empty.
			optional := strings.Contains(field.Tag.Get("json"), ",omitempty") && strings.HasPrefix(field.Type.PkgPath(), "k8s.io/")
			if value[name] == nil || (optional && v.IsZero()) {
				delete(value, name)
			} else {
				dropUnset(value[name], v)
			}
		}
	}
}
