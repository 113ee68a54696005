package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// listing is a part of a selection that concerns one kind in one namespace, or in all.
type listing struct {
	resource  kube.Resource
	namespace string
	labels    string
	// names, if set, are the only objects wanted. labels is then just a cheap way to find most of them.
	names []string
	// keep, if set, has the last word on each object.
	keep func(*unstructured.Unstructured) bool
	// optional says that it is no loss if the caller may not read it, and expected that absence deserves a warning.
	optional, expected bool
}

func (l listing) ref(name string) kube.Ref {
	return kube.Ref{Group: l.resource.Group, Kind: l.resource.Kind, Namespace: l.namespace, Name: name}
}

func (l listing) String() string {
	if l.namespace == "" {
		return l.resource.GroupResource().String()
	}
	return l.resource.GroupResource().String() + " in namespace " + l.namespace
}

func checkSelection(s Selection) error {
	if len(s.Releases)+len(s.Namespaces)+len(s.Queries)+len(s.Objects) == 0 {
		return errs.Invalid("the selector selects nothing")
	}
	namespaces := slices.Clone(s.Namespaces)
	for _, q := range s.Queries {
		if _, err := labels.Parse(q.LabelSelector); err != nil {
			return errs.Invalid("the label selector %q: %v", q.LabelSelector, err)
		}
		if q.Namespace != "" {
			namespaces = append(namespaces, q.Namespace)
		}
	}
	return cmp.Or(firstError(namespaces, checkNamespace), firstError(s.Objects, object.CheckRef),
		firstError(s.Releases, func(key release.Key) error { return record.CheckKey(record.KindRelease, key) }))
}

func firstError[T any](items []T, check func(T) error) error {
	for _, item := range items {
		if err := check(item); err != nil {
			return err
		}
	}
	return nil
}

// resolve turns a selection into listings, and copies the records of its releases on the way.
func (s *saving) resolve(ctx context.Context, selection Selection) (all []listing, err error) {
	if err := checkSelection(selection); err != nil {
		return nil, err
	}
	all = s.named(selection.Objects, listing{expected: true})
	queries, releases := selection.Queries, selection.Releases
	for _, namespace := range selection.Namespaces {
		held, err := s.releasesIn(ctx, namespace)
		if err != nil {
			return nil, err
		}
		queries, releases = append(queries, Query{Namespace: namespace}), append(releases, held...)
		all = append(all, s.named([]kube.Ref{object.NamespaceRef(namespace)}, listing{optional: true})...)
	}
	for _, q := range queries {
		listings, err := s.query(ctx, q)
		if err != nil {
			return nil, err
		}
		all = append(all, listings...)
	}
	slices.SortFunc(releases, compareKeys)
	var owned []listing
	for _, key := range slices.Compact(releases) {
		inv, err := s.copyRelease(ctx, key)
		if err != nil {
			return nil, err
		}
		owned = append(owned, s.ofRelease(key, inv)...)
	}
	// This sets the save's point in time, which must come after the records were copied.
	claimants := owned
	if s.volumes.Copy != "" { // whoever asks for a StatefulSet and for data means its data
		claimants = slices.Concat(all, owned)
	}
	claims, err := s.claimsOf(ctx, claimants)
	return slices.Concat(all, owned, claims), err
}

func compareKeys(a, b release.Key) int { return cmp.Compare(a.String(), b.String()) }

// releasesIn refuses a namespace that does not exist, which would otherwise give an empty backup.
func (s *saving) releasesIn(ctx context.Context, namespace string) (keys []release.Key, err error) {
	live, err := s.engine.API.GetMeta(ctx, apiserver.Core("namespaces", object.Namespace), object.NamespaceRef(namespace))
	if live == nil && err == nil {
		return nil, errs.New(release.ErrNotFound, "there is no namespace %s", namespace)
	} else if err != nil && !apierrors.IsForbidden(err) { // a caller may have rights inside it only
		return nil, errors.WithMessagef(err, "reading namespace %s", namespace)
	}
	heads, err := s.engine.Releases().Heads(ctx, namespace)
	if apierrors.IsForbidden(err) || (errors.Is(err, release.ErrDamaged) && !errors.Is(err, release.ErrNewerFormat) && !errors.Is(err, storage.ErrDecrypt)) {
		s.miss("the releases in namespace "+namespace, err)
		err = nil // those that can be read are still saved
	}
	for _, head := range heads {
		if head.State.Newest() != nil {
			keys = append(keys, head.Key)
		}
	}
	return keys, err
}

func (s *saving) query(ctx context.Context, q Query) (all []listing, err error) {
	for _, name := range q.Kinds {
		resource, err := s.engine.API.Cluster.Lookup(ctx, name)
		switch {
		case errors.Is(err, kube.ErrNotServed):
			return nil, errs.Tag(release.ErrInvalid, err)
		case err != nil && slices.ContainsFunc(s.apis.Unavailable, func(gv schema.GroupVersion) bool { return strings.HasSuffix(name, "."+gv.Group) }):
			s.miss(name, errDown)
			continue
		case err != nil:
			return nil, err
		}
		l := listing{resource: resource, labels: q.LabelSelector}
		if resource.Namespaced {
			l.namespace = q.Namespace
		}
		all = append(all, l)
	}
	if len(q.Kinds) > 0 {
		return all, nil
	}
	for _, resource := range apiserver.Stored(s.apis) {
		if resource.Namespaced || q.Namespace == "" {
			all = append(all, listing{resource: resource, namespace: q.Namespace, labels: q.LabelSelector, optional: isEvent(resource.GroupKind())})
		}
	}
	for _, gv := range apiserver.StoredButDown(s.apis) {
		s.miss("the API "+gv.String(), errDown)
	}
	return all, nil
}

var errDown = errors.New("it is registered but does not answer")

// named returns listings of the given objects, which are otherwise like model.
func (s *saving) named(refs []kube.Ref, model listing) (all []listing) {
	groups := map[kube.Ref][]string{}
	for _, ref := range refs {
		groups[groupOf(ref)] = append(groups[groupOf(ref)], ref.Name)
	}
	for _, group := range slices.SortedFunc(maps.Keys(groups), kube.Ref.Compare) {
		l := model
		var err error
		switch l.resource, err = s.apis.Find(group.GroupKind(), ""); {
		case errors.Is(err, kube.ErrNotServed):
			s.warn("the cluster does not serve the kind %s, so no object of it is saved", group.GroupKind())
		case err != nil:
			s.miss(group.GroupKind().String(), err)
		default:
			if l.names = groups[group]; l.resource.Namespaced {
				l.namespace = group.Namespace
			}
			all = append(all, l)
		}
	}
	return all
}

func (s *saving) ofRelease(key release.Key, inv record.Inventory) []listing {
	all := s.named(slices.Collect(maps.Keys(inv.Entries)), listing{
		labels: labels.Set{release.LabelName: key.Name, release.LabelNamespace: key.Namespace}.String(),
		keep: func(obj *unstructured.Unstructured) bool {
			holder, held := object.Labelled(obj)
			return holder == key || (!held && inv.Entries[kube.RefOf(obj)].UID == string(obj.GetUID()))
		},
	})
	for ref := range inv.Entries {
		if !object.Is(ref, object.CRD) {
			continue
		}
		// The first is the preferred version. A CRD that serves none has no objects to be read.
		if i := slices.IndexFunc(s.apis.Resources, func(r kube.Resource) bool { return r.GroupResource().String() == ref.Name }); i >= 0 {
			all = append(all, listing{resource: s.apis.Resources[i]})
		} else if _, group, _ := strings.Cut(ref.Name, "."); slices.ContainsFunc(s.apis.Unavailable, func(gv schema.GroupVersion) bool { return gv.Group == group }) {
			s.miss(ref.Name, errDown)
		}
	}
	return all
}
