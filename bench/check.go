package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/restmapper"
)

// check returns an error unless each wanted object is in the cluster with every field that it states, and none of
// the gone ones is. Objects that name no namespace are looked for in the given one.
func (c *cluster) check(ctx context.Context, namespace string, wanted, gone []*object) error {
	groups, err := restmapper.GetAPIGroupResources(c.Typed.Discovery())
	if err != nil {
		return err
	}
	live, err := c.read(ctx, restmapper.NewDiscoveryRESTMapper(groups), namespace, slices.Concat(wanted, gone))
	if err != nil {
		return err
	}
	// Two manifests can mean one object: a cluster-scoped one may name a namespace, and a namespaced one none.
	stays := map[types.UID]bool{}
	for _, o := range wanted {
		if live[o] == nil || live[o].GetDeletionTimestamp() != nil {
			return errors.Errorf("wrong cluster: %s %s is missing", o.GetKind(), o.GetName())
		}
		if path := difference(stated(o), live[o].Object, ""); path != "" {
			return errors.Errorf("wrong cluster: %s %s differs at %s", o.GetKind(), o.GetName(), path)
		}
		stays[live[o].GetUID()] = true
	}
	for _, o := range gone {
		// Without controllers nothing lifts a finalizer.
		if live[o] != nil && live[o].GetDeletionTimestamp() == nil && !stays[live[o].GetUID()] {
			return errors.Errorf("wrong cluster: %s %s is still there", o.GetKind(), o.GetName())
		}
	}
	return nil
}

// read maps each object to its live counterpart, if it has one.
func (c *cluster) read(ctx context.Context, mapper meta.RESTMapper, namespace string, objs []*object) (map[*object]*object, error) {
	type place struct {
		resource  schema.GroupVersionResource
		namespace string
	}
	places := map[place][]*object{}
	for _, o := range objs {
		gvk := o.GroupVersionKind()
		mapping, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		p := place{resource: mapping.Resource}
		if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
			if p.namespace = o.GetNamespace(); p.namespace == "" {
				p.namespace = namespace
			}
		}
		places[p] = append(places[p], o)
	}
	live := map[*object]*object{}
	for p, group := range places {
		// A few objects are asked for by name, so that checking them does not load the server with their neighbours.
		queries := []metav1.ListOptions{{}}
		if len(group) < 5 {
			queries = nil
			for _, o := range group {
				queries = append(queries, metav1.SingleObject(metav1.ObjectMeta{Name: o.GetName()}))
			}
		}
		byName := map[string]*object{}
		for _, query := range queries {
			list, err := c.Dynamic.Resource(p.resource).Namespace(p.namespace).List(ctx, query)
			if apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			for i := range list.Items {
				byName[list.Items[i].GetName()] = &list.Items[i]
			}
		}
		for _, o := range group {
			live[o] = byName[o.GetName()]
		}
	}
	return live, nil
}

// stated returns the fields of o that the server should give back.
func stated(o *object) map[string]any {
	fields := maps.Clone(o.Object)
	delete(fields, "status")
	metadata, _ := fields["metadata"].(map[string]any)
	fields["metadata"] = map[string]any{"labels": metadata["labels"], "annotations": metadata["annotations"]}
	if plain, _, _ := unstructured.NestedStringMap(fields, "stringData"); o.GetKind() == "Secret" && plain != nil {
		data := map[string]any{}
		given, _ := fields["data"].(map[string]any)
		maps.Copy(data, given)
		for key, value := range plain {
			data[key] = base64.StdEncoding.EncodeToString([]byte(value))
		}
		fields["data"] = data
		delete(fields, "stringData")
	}
	return fields
}

// difference returns the path of the first part of want that live lacks, or "". The server may add fields,
// drop empty ones and respell quantities.
func difference(want, live any, path string) string {
	switch want := want.(type) {
	case nil:
		return ""
	case map[string]any:
		fields, _ := live.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if d := difference(want[key], fields[key], path+"."+key); d != "" {
				return d
			}
		}
		return ""
	case []any:
		items, _ := live.([]any)
		if len(items) != len(want) {
			return fmt.Sprintf("%s (%d items, not %d)", path, len(items), len(want))
		}
		for i := range want {
			if d := difference(want[i], items[i], fmt.Sprintf("%s[%d]", path, i)); d != "" {
				return d
			}
		}
		return ""
	}
	if want == live || live == nil && reflect.ValueOf(want).IsZero() {
		return ""
	}
	a, errA := resource.ParseQuantity(fmt.Sprint(want))
	b, errB := resource.ParseQuantity(fmt.Sprint(live))
	if errA == nil && errB == nil && a.Equal(b) {
		return ""
	}
	return path
}
