package apiserver

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

// Lists lets releases that are planned together read each kind in each namespace once.
type Lists struct {
	// Selector matches the objects of them all.
	Selector string
	loaders  sync.Map
}

type listKey struct {
	schema.GroupVersionResource
	namespace string
}

func (l *Lists) cover(ref kube.Ref) bool { return l != nil && ref.Namespace != "" }

// get returns the objects by name, or none if they cannot be listed.
func (l *Lists) get(ctx context.Context, c Client, resource kube.Resource, namespace string) map[string]*object.Meta {
	loader, _ := l.loaders.LoadOrStore(listKey{resource.GroupVersionResource, namespace}, sync.OnceValue(func() map[string]*object.Meta {
		list, _ := c.listMeta(ctx, resource, namespace, metav1.ListOptions{LabelSelector: l.Selector})
		found := make(map[string]*object.Meta, len(list.Items))
		for i := range list.Items {
			found[list.Items[i].Name] = &list.Items[i]
		}
		return found
	}))
	load, _ := loader.(func() map[string]*object.Meta)
	return load()
}
