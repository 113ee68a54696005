package diagnose

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// typed returns a built-in object as its type, as far as it fits that. The preflight reports one that does not.
func typed[T any](t fields.Tree) *T {
	out := new(T)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(t, out)
	return out
}

// unchecked reports that a check lacks something that it has to read, which is no proof that all is well.
func (s *survey) unchecked(check, what string, err error) {
	if apierrors.IsForbidden(err) {
		s.warn(check, kube.Ref{}, "check again as someone who may", "it is not fully checked, since you may not %s", what)
	} else {
		s.fail(check, kube.Ref{}, "check again", "it is not fully checked, since the cluster failed to %s: %v", what, err)
	}
}

// listLive returns the objects of a kind in a namespace, or in all, and whether they could be read.
func (s *survey) listLive(ctx context.Context, check string, kind schema.GroupKind, namespace string) (map[string]fields.Tree, bool) {
	resource, err := s.api().Served(kind, "v1")
	read, _ := s.lists.LoadOrStore(kind.String()+"/"+namespace, sync.OnceValues(func() (map[string]fields.Tree, error) {
		all := map[string]fields.Tree{}
		if err != nil {
			return all, err
		}
		return all, s.api().Each(ctx, resource, namespace, func(live *unstructured.Unstructured) { all[live.GetName()] = live.Object })
	}))
	all, err := read.(func() (map[string]fields.Tree, error))()
	if err != nil {
		s.unchecked(check, "list "+resource.Resource+prefixed(" in namespace ", namespace), err)
	}
	return maps.Clone(all), err == nil
}

// afterRun returns, by name, the objects of a kind as the run would leave them, and whether the live ones could be read.
// An object of the release has its manifest, with its live status.
func afterRun[T any](ctx context.Context, s *survey, check string, kind schema.GroupKind, namespace string) (objects []*T, known bool) {
	all, known := s.listLive(ctx, check, kind, namespace)
	here := func(ref kube.Ref) bool { return ref.GroupKind() == kind && ref.Namespace == namespace }
	for _, step := range s.steps {
		if live := all[step.Ref.Name]; here(step.Ref) && (live == nil || step.Writes()) {
			all[step.Ref.Name] = step.Manifest()
			all[step.Ref.Name]["status"] = live["status"]
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		objects = append(objects, typed[T](all[name]))
	}
	return objects, known
}

// pruned reports whether the run deletes an object.
func (s *survey) pruned(ref kube.Ref) bool {
	for i := range s.plan.Dropped {
		if step := &s.plan.Dropped[i]; step.Ref == ref {
			return step.Action == release.ActionDelete
		}
	}
	return false
}

func coreKind(kind string) schema.GroupKind { return schema.GroupKind{Kind: kind} }

// inParallel calls f for the items. The caller of the checks looks at whether ctx has ended.
func inParallel[T any](ctx context.Context, s *survey, items []T, f func(T)) {
	_ = parallel.Each(ctx, s.api().Limit(), items, func(item T) error { f(item); return nil })
}

// arrives reports whether the run creates a namespace.
func (s *survey) arrives(namespace string) bool {
	step := s.wanted[object.NamespaceRef(namespace)]
	return step != nil && step.Action == release.ActionCreate
}
