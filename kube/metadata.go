package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
)

// dynamicMetadata stands in for a metadata client when the caller gave none.
type dynamicMetadata struct{ client dynamic.Interface }

func (d dynamicMetadata) Resource(gvr schema.GroupVersionResource) metadata.Getter {
	all := d.client.Resource(gvr)
	return metadataResource{ResourceInterface: all, all: all}
}

type metadataResource struct {
	dynamic.ResourceInterface
	all dynamic.NamespaceableResourceInterface
}

func (r metadataResource) Namespace(name string) metadata.ResourceInterface {
	return metadataResource{ResourceInterface: r.all.Namespace(name), all: r.all}
}

func (r metadataResource) Get(ctx context.Context, name string, o metav1.GetOptions, sub ...string) (*metav1.PartialObjectMetadata, error) {
	return partial(r.ResourceInterface.Get(ctx, name, o, sub...))
}

func (r metadataResource) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, o metav1.PatchOptions, sub ...string) (*metav1.PartialObjectMetadata, error) {
	return partial(r.ResourceInterface.Patch(ctx, name, pt, data, o, sub...))
}

func (r metadataResource) List(ctx context.Context, o metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	list, err := r.ResourceInterface.List(ctx, o)
	if err != nil {
		return nil, err
	}
	out := &metav1.PartialObjectMetadataList{}
	return out, runtime.DefaultUnstructuredConverter.FromUnstructured(list.UnstructuredContent(), out)
}

func (r metadataResource) Watch(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
	w, err := r.ResourceInterface.Watch(ctx, o)
	if err != nil {
		return nil, err
	}
	out := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(out)
	go func() {
		defer close(out)
		defer w.Stop()
		for {
			select {
			case e, ok := <-w.ResultChan():
				if !ok {
					return
				}
				if u, whole := e.Object.(*unstructured.Unstructured); whole && e.Type != watch.Error {
					if m, err := partial(u, nil); err == nil {
						e.Object = m
					}
				}
				select {
				case out <- e:
				case <-proxy.StopChan():
					return
				}
			case <-proxy.StopChan():
				return
			}
		}
	}()
	return proxy, nil
}

func partial(u *unstructured.Unstructured, err error) (*metav1.PartialObjectMetadata, error) {
	if err != nil {
		return nil, err
	}
	out := &metav1.PartialObjectMetadata{}
	return out, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, out)
}
