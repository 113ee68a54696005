package engine

import (
	"context"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
)

// meta is what the engine knows of a live object, unless it has reason to read the whole.
type meta = metav1.PartialObjectMetadata

// read calls request with a served version of a kind, the hinted one if it can. The zero value and no error
// mean that the kind or the object is known to be absent. When a conversion webhook is down, the other
// versions are tried, since the stored one can still be read.
func read[T any](ctx context.Context, r *run, gk schema.GroupKind, hint string, request func(kube.Resource) (T, error)) (T, error) {
	var none T
	first, err := r.served(gk, hint)
	if errors.Is(err, kube.ErrNotServed) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	v, err := Call(ctx, r.Engine, func() (T, error) { return request(first) })
	for _, other := range r.apis.Resources {
		if !conversionFailed(err) {
			break
		}
		if other.GroupKind() == gk && other.Version != first.Version {
			v, err = Call(ctx, r.Engine, func() (T, error) { return request(other) })
		}
	}
	if apierrors.IsNotFound(err) || r.Unserved(ctx, first, err) {
		return none, nil
	}
	return v, err
}

// oldestMinor is the first Kubernetes 1.x on which an apply can create a Service with a precondition.
const oldestMinor = 23

// serverAtLeast reports whether the server is of Kubernetes 1.minor or later, or does not say.
func (r *run) serverAtLeast(minor uint) bool {
	v, err := utilversion.ParseGeneric(r.apis.Version.GitVersion)
	return err != nil || v.Major() != 1 || v.Minor() >= minor
}

func conversionFailed(err error) bool {
	return err != nil && strings.Contains(err.Error(), "conversion webhook for")
}

// served returns the kind in the hinted version, or else in its preferred one.
func (r *run) served(gk schema.GroupKind, hint string) (kube.Resource, error) {
	if resource, err := r.apis.Find(gk, hint); err == nil {
		return resource, nil
	}
	return r.apis.Find(gk, "")
}

// getMeta returns nil for an absent object.
func (r *run) getMeta(ctx context.Context, ref kube.Ref, version string) (*meta, error) {
	return read(ctx, r, ref.GroupKind(), version, func(res kube.Resource) (*meta, error) {
		return r.cluster.Metadata().Resource(res.GroupVersionResource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	})
}

// getWhole returns nil for an absent object.
func (r *run) getWhole(ctx context.Context, ref kube.Ref, version string) (tree, error) {
	u, err := read(ctx, r, ref.GroupKind(), version, func(res kube.Resource) (*unstructured.Unstructured, error) {
		return r.cluster.Dynamic().Resource(res.GroupVersionResource).Namespace(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	})
	if err != nil || u == nil {
		return nil, err
	}
	if is(ref, kindSecret) {
		data := tree{"data": u.Object["data"]}
		r.Mask.Learn(func() tree { return data })
	}
	return u.Object, nil
}

// listMeta returns an empty list for a kind that is not served.
func (r *run) listMeta(ctx context.Context, g group, version string, o metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	l, err := read(ctx, r, g.kind, version, func(res kube.Resource) (*metav1.PartialObjectMetadataList, error) {
		return r.cluster.Metadata().Resource(res.GroupVersionResource).Namespace(g.namespace).List(ctx, o)
	})
	if l == nil {
		l = &metav1.PartialObjectMetadataList{}
	}
	return l, err
}

// refresh reads a step's live object again, by its own resource, which may be newer than the run's discovery.
func (r *run) refresh(ctx context.Context, s *step) error {
	live, err := Call(ctx, r.Engine, func() (*meta, error) {
		return r.cluster.Metadata().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace).Get(ctx, s.Ref.Name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) || r.Unserved(ctx, s.resource, err) {
		live, err = nil, nil
	}
	if err == nil {
		s.live = live
	}
	return err
}

// write makes a request that changes the cluster, each time only while the run holds its lock.
func write[T any](ctx context.Context, r *run, request func(context.Context) (T, error)) (T, error) {
	return Call(ctx, r.Engine, func() (T, error) { return record.Fenced(ctx, r.lock, request) })
}

// patch asks for only the metadata in reply, which saves the server and the client most of their encoding.
func (r *run) patch(ctx context.Context, s *step, kind types.PatchType, body []byte, o metav1.PatchOptions) (*meta, error) {
	return write(ctx, r, func(ctx context.Context) (*meta, error) {
		return r.cluster.Metadata().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace).Patch(ctx, s.Ref.Name, kind, body, o)
	})
}

func dryRun() []string { return []string{metav1.DryRunAll} }
