package wait

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/watches"
	"github.com/davit/davit/kube"
)

// source reads one resource in one namespace, whole or as metadata, and retries what fails for a passing reason.
type source struct {
	list  func(context.Context, metav1.ListOptions) ([]metav1.Object, metav1.ListInterface, error)
	watch watches.Opener
	get   func(ctx context.Context, name string) (metav1.Object, error)
}

type listObject interface {
	runtime.Object
	metav1.ListInterface
}

// reader is what the dynamic and the metadata client have in common.
type reader[O metav1.Object, L listObject] interface {
	Get(context.Context, string, metav1.GetOptions, ...string) (O, error)
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func (g *group) wholeObjects(resource schema.GroupVersionResource, namespace string) source {
	client := g.cluster.Dynamic()
	if g.settles() {
		client = g.dated()
	}
	return sourceOf(client.Resource(resource).Namespace(namespace))
}

func metadataOnly(c *kube.Cluster, resource schema.GroupVersionResource, namespace string) source {
	return sourceOf(c.Metadata().Resource(resource).Namespace(namespace))
}

func sourceOf[O metav1.Object, L listObject](client reader[O, L]) source {
	return source{
		list: func(ctx context.Context, o metav1.ListOptions) (objs []metav1.Object, _ metav1.ListInterface, _ error) {
			list, err := retry.Get(ctx, func() (L, error) { return client.List(ctx, o) })
			if err != nil {
				return nil, nil, err
			}
			err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
				obj, err := meta.Accessor(item)
				objs = append(objs, obj)
				return err
			})
			return objs, list, err
		},
		watch: client.Watch,
		get: func(ctx context.Context, name string) (metav1.Object, error) {
			obj, err := retry.Get(ctx, func() (O, error) { return client.Get(ctx, name, metav1.GetOptions{}) })
			if err != nil {
				return nil, err
			}
			return obj, nil
		},
	}
}
