package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
)

const (
	inFlight         = 32
	digestAnnotation = "bench.example.com/digest"
)

// runFloor does the least that a careful tool could: one metadata LIST per kind, then a dry run and an apply of each
// changed object. It has no record, lock, discovery or order, and does not see drift.
func runFloor(ctx context.Context, c call) error {
	objs, err := decode(c.yaml)
	if err != nil {
		return err
	}
	c.config.QPS = -1
	client, err := dynamic.NewForConfig(c.config)
	if err != nil {
		return err
	}
	switch c.Step {
	case stepUninstall:
		return each(objs, func(o *object) error {
			return resourceOf(client, o).Delete(ctx, o.GetName(), metav1.DeleteOptions{})
		})
	case stepReady:
		return floorWait(ctx, client.Resource(deployments).Namespace(c.Namespace), len(objs))
	}
	changed, err := floorChanged(ctx, c, objs)
	if err != nil {
		return err
	}
	for _, dryRun := range [][]string{{metav1.DryRunAll}, nil} {
		opts := metav1.ApplyOptions{FieldManager: "floor", Force: true, DryRun: dryRun}
		if err := each(changed, func(o *object) error {
			_, err := resourceOf(client, o).Apply(ctx, o.GetName(), o, opts)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// floorChanged marks each object with its digest, and returns those whose live mark differs.
func floorChanged(ctx context.Context, c call, objs []*object) ([]*object, error) {
	client, err := metadata.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	live := map[string]string{} // a workload's names are unique across kinds
	var lists errgroup.Group
	for _, resource := range generated {
		lists.Go(func() error {
			list, err := client.Resource(resource).Namespace(c.Namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, item := range list.Items {
				live[item.Name] = item.Annotations[digestAnnotation]
			}
			return nil
		})
	}
	if err := lists.Wait(); err != nil {
		return nil, err
	}
	var changed []*object
	for _, o := range objs {
		data, err := o.MarshalJSON()
		if err != nil {
			return nil, err
		}
		if digest := fmt.Sprintf("%x", sha256.Sum256(data)); live[o.GetName()] != digest {
			if err := unstructured.SetNestedField(o.Object, digest, "metadata", "annotations", digestAnnotation); err != nil {
				return nil, err
			}
			changed = append(changed, o)
		}
	}
	return changed, nil
}

func floorWait(ctx context.Context, client dynamic.ResourceInterface, count int) error {
	w, err := client.Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	defer w.Stop()
	ready := map[string]bool{}
	for event := range w.ResultChan() {
		if o, ok := event.Object.(*object); ok {
			if n, _, _ := unstructured.NestedInt64(o.Object, "status", "availableReplicas"); n > 0 {
				ready[o.GetName()] = true
			}
		}
		if len(ready) == count {
			return nil
		}
	}
	return errors.New("the watch ended early")
}

// resourceOf needs no discovery, and is right for the kinds of a workload.
func resourceOf(client dynamic.Interface, o *object) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	return client.Resource(resource).Namespace(o.GetNamespace())
}

// each calls f for every item, inFlight at a time, and returns the first error.
func each[T any](items []T, f func(T) error) error {
	var g errgroup.Group
	g.SetLimit(inFlight)
	for _, item := range items {
		g.Go(func() error { return f(item) })
	}
	return g.Wait()
}
