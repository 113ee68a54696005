package apiserver

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

const (
	// FewObjects are read by GET, whose cost does not depend on what else the namespace holds.
	FewObjects = 10
	// listedPerSought is how many strangers a LIST may bring for each object that is sought.
	listedPerSought = 20
)

// Sought maps each object to read to the API version to prefer.
type Sought map[kube.Ref]string

// groups returns the objects by what one LIST covers.
func (s Sought) groups() [][]kube.Ref {
	groups := map[kube.Ref][]kube.Ref{}
	for ref := range s {
		groups[named(ref, "")] = append(groups[named(ref, "")], ref)
	}
	return slices.Collect(maps.Values(groups))
}

func named(ref kube.Ref, name string) kube.Ref {
	ref.Name = name
	return ref
}

// Observation collects the metadata of live objects, in the fewest requests.
type Observation struct {
	// Objects has nil for an object that is known to be absent.
	Objects map[kube.Ref]*object.Meta
	client  Client
	// asked has what Labelled has looked for.
	asked object.Set
	mu    sync.Mutex
}

// Observe begins an observation.
func (c Client) Observe() *Observation {
	return &Observation{Objects: map[kube.Ref]*object.Meta{}, client: c, asked: object.Set{}}
}

func (o *Observation) put(ref kube.Ref, m *object.Meta) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.Objects[ref] = m
}

func (o *Observation) unknown(all Sought) Sought {
	rest := maps.Clone(all)
	maps.DeleteFunc(rest, func(ref kube.Ref, _ string) bool { _, known := o.Objects[ref]; return known })
	return rest
}

// Labelled reads objects that should have the selected labels, with one LIST for each kind and namespace unless they
// are few. What it does not find, for whatever reason, stays unknown, and is not looked for by a later call.
func (o *Observation) Labelled(ctx context.Context, all Sought, selector string) error {
	all = o.unknown(all)
	maps.DeleteFunc(all, func(ref kube.Ref, _ string) bool { return o.asked[ref] })
	for ref := range all {
		o.asked[ref] = true
	}
	var requests [][]kube.Ref
	for _, refs := range all.groups() {
		// A selector spares the network, but the server still looks at every object of the kind, in the namespace or the
		// cluster. A GET makes it decode all of a CRD's schema, which since 1.31 it has decoded in the cache that it lists from.
		if o.client.Lists.cover(refs[0]) || len(all) > FewObjects && (refs[0].Namespace != "" || len(refs) > FewObjects || (object.Is(refs[0], object.CRD) && o.client.AtLeast(31))) {
			requests = append(requests, refs)
		} else {
			requests = slices.AppendSeq(requests, slices.Chunk(refs, 1))
		}
	}
	return parallel.Each(ctx, o.client.Limit(), requests, func(refs []kube.Ref) error {
		resource, err := o.client.Served(refs[0].GroupKind(), all[refs[0]])
		if err == nil && o.client.Lists.cover(refs[0]) {
			found := o.client.Lists.get(ctx, o.client, resource, refs[0].Namespace)
			for _, ref := range refs {
				if found[ref.Name] != nil {
					o.put(ref, found[ref.Name])
				}
			}
		} else if err == nil && len(refs) > 1 {
			found, _ := o.client.listMeta(ctx, resource, refs[0].Namespace, metav1.ListOptions{LabelSelector: selector})
			for i := range found.Items {
				o.put(named(refs[0], found.Items[i].Name), &found.Items[i])
			}
		} else if m, err := o.client.Meta(ctx, refs[0], all[refs[0]]); err == nil {
			o.put(refs[0], m)
		}
		return context.Cause(ctx)
	})
}

// Settle reads every object that is still unknown.
func (o *Observation) Settle(ctx context.Context, all Sought) error {
	if err := o.Survey(ctx, all); err != nil {
		return err
	}
	return parallel.Each(ctx, o.client.Limit(), slices.SortedFunc(maps.Keys(o.unknown(all)), kube.Ref.Compare), func(ref kube.Ref) error {
		m, err := o.client.Meta(ctx, ref, all[ref])
		if err == nil {
			o.put(ref, m)
		}
		return (&object.Object{Ref: ref}).Fail(err)
	})
}

// Survey settles those of the unknown objects that are cheaper to list than to get.
func (o *Observation) Survey(ctx context.Context, all Sought) error {
	return parallel.Each(ctx, o.client.Limit(), o.unknown(all).groups(), func(refs []kube.Ref) error {
		resource, err := o.client.Served(refs[0].GroupKind(), all[refs[0]])
		if err != nil || len(refs) <= FewObjects {
			return nil
		}
		if err = o.list(ctx, resource, refs); apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsResourceExpired(err) {
			return nil
		}
		return errors.Wrapf(err, "listing %s", resource.GroupKind())
	})
}

// list pages through a group without a selector, and gives up when GETs would be cheaper.
func (o *Observation) list(ctx context.Context, resource kube.Resource, refs []kube.Ref) error {
	missing := sets.New(refs...)
	for options := (metav1.ListOptions{Limit: int64(4 * len(refs))}); ; {
		page, err := o.client.listMeta(ctx, resource, refs[0].Namespace, options)
		for _, item := range page.Items {
			if ref := named(refs[0], item.Name); missing.Has(ref) {
				delete(missing, ref)
				o.put(ref, &item)
			}
		}
		if left := page.RemainingItemCount; err != nil || (page.Continue != "" && (left == nil || *left > int64(listedPerSought*len(missing)))) {
			return err
		}
		if page.Continue == "" {
			break
		}
		options = metav1.ListOptions{Continue: page.Continue, Limit: int64(listedPerSought * len(refs))}
	}
	for ref := range missing {
		o.put(ref, nil)
	}
	return nil
}
