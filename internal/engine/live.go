package engine

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

const (
	// fewObjects are read by GET, whose cost does not depend on what else the namespace holds.
	fewObjects = 10
	// listedPerSought is how many strangers a LIST may bring for each object that is sought.
	listedPerSought = 20
)

// group is what one LIST covers.
type group struct {
	kind      schema.GroupKind
	namespace string
}

func groupOf(ref kube.Ref) group { return group{kind: ref.GroupKind(), namespace: ref.Namespace} }

func (g group) ref(name string) kube.Ref {
	return kube.Ref{Group: g.kind.Group, Kind: g.kind.Kind, Namespace: g.namespace, Name: name}
}

// sought maps each object to read to the API version to prefer.
type sought map[kube.Ref]string

func (s sought) groups() [][]kube.Ref {
	groups := map[group][]kube.Ref{}
	for ref := range s {
		groups[groupOf(ref)] = append(groups[groupOf(ref)], ref)
	}
	return slices.Collect(maps.Values(groups))
}

// liveState holds the objects that have been read. One that is known to be absent maps to nil.
type liveState struct {
	mu      sync.Mutex
	objects map[kube.Ref]*meta
}

func (l *liveState) put(ref kube.Ref, m *meta) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.objects[ref] = m
}

func (l *liveState) unknown(all sought) sought {
	rest := maps.Clone(all)
	maps.DeleteFunc(rest, func(ref kube.Ref, _ string) bool { _, known := l.objects[ref]; return known })
	return rest
}

// worthListing reports whether a group of a release's objects is cheaper to list than to get. A label selector
// spares the network, but the server still looks at every object of the kind, in the namespace or the cluster.
func (r *run) worthListing(refs []kube.Ref, inRelease int) bool {
	switch {
	case inRelease <= fewObjects:
		return false
	case refs[0].Namespace != "" || len(refs) > fewObjects:
		return true
	}
	// A GET makes the server decode all of a CRD's schema. Since 1.31 it has them decoded in the cache that it lists from.
	return is(refs[0], kindCRD) && r.serverAtLeast(31)
}

// readRecorded reads the recorded objects, with one LIST by label for each kind and namespace unless they are few.
// It needs no rendering, and so runs beside it. What it does not find is left for readRest.
func (r *run) readRecorded(ctx context.Context, live *liveState, recorded sought) error {
	var requests [][]kube.Ref
	for _, refs := range recorded.groups() {
		if r.worthListing(refs, len(recorded)) {
			requests = append(requests, refs)
		} else {
			requests = slices.AppendSeq(requests, slices.Chunk(refs, 1))
		}
	}
	selector := labels.Set{release.LabelName: r.key.Name, release.LabelNamespace: r.key.Namespace}.String()
	return Each(ctx, r.Engine, requests, func(refs []kube.Ref) error {
		g, version := groupOf(refs[0]), recorded[refs[0]]
		if len(refs) == 1 {
			if m, err := r.getMeta(ctx, refs[0], version); err == nil {
				live.put(refs[0], m)
			}
			return context.Cause(ctx)
		}
		found, _ := r.listMeta(ctx, g, version, metav1.ListOptions{LabelSelector: selector}) // readRest meets any failure again
		for i := range found.Items {
			live.put(g.ref(found.Items[i].Name), &found.Items[i])
		}
		return context.Cause(ctx)
	})
}

// readRest settles every object that is still unknown: new ones, and those that are gone or lost their labels.
func (r *run) readRest(ctx context.Context, live *liveState, all sought) error {
	rest := live.unknown(all)
	err := Each(ctx, r.Engine, rest.groups(), func(refs []kube.Ref) error {
		if len(refs) <= fewObjects {
			return nil
		}
		if err := r.listGroup(ctx, live, refs, rest[refs[0]]); !apierrors.IsForbidden(err) && !apierrors.IsMethodNotSupported(err) {
			return errors.Wrapf(err, "listing %s", groupOf(refs[0]).kind)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return Each(ctx, r.Engine, slices.SortedFunc(maps.Keys(live.unknown(rest)), kube.Ref.Compare), func(ref kube.Ref) error {
		m, err := r.getMeta(ctx, ref, rest[ref])
		if err != nil {
			return &release.ObjectError{Ref: ref, Err: err}
		}
		live.put(ref, m)
		return nil
	})
}

// listGroup pages through a group without a selector, and gives up when GETs would be cheaper.
func (r *run) listGroup(ctx context.Context, live *liveState, refs []kube.Ref, version string) error {
	g := groupOf(refs[0])
	missing := make(map[kube.Ref]bool, len(refs))
	for _, ref := range refs {
		missing[ref] = true
	}
	options := metav1.ListOptions{Limit: int64(4 * len(refs))}
	for {
		page, err := r.listMeta(ctx, g, version, options)
		if apierrors.IsResourceExpired(err) {
			return nil
		} else if err != nil {
			return err
		}
		for _, item := range page.Items {
			if ref := g.ref(item.Name); missing[ref] {
				delete(missing, ref)
				live.put(ref, &item)
			}
		}
		if page.Continue == "" {
			break
		}
		if left := page.RemainingItemCount; left == nil || *left > int64(listedPerSought*len(missing)) {
			return nil
		}
		options = metav1.ListOptions{Continue: page.Continue, Limit: int64(listedPerSought * len(refs))}
	}
	for ref := range missing {
		live.put(ref, nil)
	}
	return nil
}
