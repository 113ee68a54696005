package backup

import (
	"context"
	"slices"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Selector says what a backup is to hold. This interface will not gain methods.
type Selector interface {
	// Select may read the cluster to make up its mind.
	Select(ctx context.Context, cluster *kube.Cluster) (Selection, error)
}

// Selection is all that any of its fields selects. It is a Selector itself.
type Selection struct {
	// Releases are saved with their history, their live objects, the claims of their StatefulSets, and all resources
	// of their CRDs in any namespace.
	Releases []release.Key
	// Namespaces are saved with every object in them, and the releases that they hold.
	Namespaces []string
	Queries    []Query
	// Objects that do not exist are left out, with a warning.
	Objects []kube.Ref
}

// Query selects objects by kind and label.
type Query struct {
	// Namespace is empty for all namespaces. It does not narrow a cluster-scoped kind that Kinds names.
	Namespace string
	// LabelSelector is such as "app=web,tier!=test". An empty one selects all.
	LabelSelector string
	// Kinds are names as kubectl takes them, such as "Deployment", "cm" or "stacks.example.com".
	// None means every kind, or with a Namespace every namespaced one.
	Kinds []string
}

// Select returns s.
func (s Selection) Select(context.Context, *kube.Cluster) (Selection, error) { return s, nil }

// Release selects a release: its history, its live objects, the claims of its StatefulSets, and the users' resources
// of the CRDs that it owns.
func Release(key release.Key) Selector { return Selection{Releases: []release.Key{key}} }

// Namespace selects a namespace, every object in it, and the releases that it holds.
func Namespace(name string) Selector { return Selection{Namespaces: []string{name}} }

// Kinds selects objects by kind and label, as a [Query] does. Each argument may be empty.
func Kinds(namespace, labels string, kinds ...string) Selector {
	return Selection{Queries: []Query{{Namespace: namespace, LabelSelector: labels, Kinds: slices.Clone(kinds)}}}
}

// Union selects all that any of the selectors does.
func Union(selectors ...Selector) Selector { return union(slices.Clone(selectors)) }

type union []Selector

func (u union) Select(ctx context.Context, cluster *kube.Cluster) (all Selection, err error) {
	for _, selector := range u {
		if selector == nil {
			return all, errs.Invalid("the selector is nil")
		}
		s, err := selector.Select(ctx, cluster)
		if err != nil {
			return all, err
		}
		all.Releases, all.Namespaces = append(all.Releases, s.Releases...), append(all.Namespaces, s.Namespaces...)
		all.Queries, all.Objects = append(all.Queries, s.Queries...), append(all.Objects, s.Objects...)
	}
	return all, nil
}
