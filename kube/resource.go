package kube

import (
	"context"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

var (
	// ErrNotServed means that the cluster answered and has no such kind, or not in that version.
	ErrNotServed = errors.New("not served by the cluster")
	// ErrUnreachable means that first contact with the cluster failed.
	ErrUnreachable = errors.New("cannot reach the cluster")
)

// Resource is one version of a kind that the cluster serves.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	// Verbs are what the server supports, such as "list". They say nothing of the caller's rights.
	Verbs []string

	aliases []string
}

// GroupKind returns the resource's group and kind.
func (r Resource) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: r.Group, Kind: r.Kind}
}

// APIs is what a cluster served at one moment. It is shared and must not be changed.
type APIs struct {
	// Version is the API server's.
	Version version.Info
	// Resources holds every served version of every kind, a kind's preferred version first.
	Resources []Resource
	// Unavailable lists registered APIs that did not answer. Their kinds are unknown, not absent.
	Unavailable []schema.GroupVersion

	byKind map[schema.GroupKind][]Resource
}

// Find returns a kind in the given version, or in its preferred one if version is empty.
// The error is ErrNotServed only if the kind is known to be absent.
func (a *APIs) Find(gk schema.GroupKind, version string) (Resource, error) {
	var served []string
	versions := a.byKind[gk]
	if a.byKind == nil { // it was not made by Discover
		versions = slices.DeleteFunc(slices.Clone(a.Resources), func(r Resource) bool { return r.GroupKind() != gk })
	}
	for _, r := range versions {
		if version == "" || r.Version == version {
			return r, nil
		}
		served = append(served, r.GroupVersion().String())
	}
	for _, gv := range a.Unavailable {
		if gv.Group == gk.Group && (version == "" || gv.Version == version) {
			return Resource{}, &unavailableError{api: gv}
		}
	}
	if len(served) > 0 {
		return Resource{}, errors.Wrapf(ErrNotServed, "kind %s in %s (use %s)",
			gk.Kind, gk.WithVersion(version).GroupVersion(), strings.Join(served, " or "))
	}
	return Resource{}, errors.Wrapf(ErrNotServed, "unknown kind %s", gk)
}

type unavailableError struct{ api schema.GroupVersion }

func (e *unavailableError) Error() string {
	return "the API " + e.api.String() + " is registered but does not answer"
}

// Resource is Find on the cached APIs, which it refreshes once if the kind is not among them.
func (c *Cluster) Resource(ctx context.Context, gk schema.GroupKind, version string) (Resource, error) {
	if r, ok := c.mapped(gk, version); ok {
		return r, nil
	}
	return search(ctx, c, func(a *APIs) (Resource, error) { return a.Find(gk, version) })
}

// Lookup finds a kind by any name that kubectl takes, such as "Deployment", "deploy" or "deployments.apps".
// The error is ErrNotServed only if no API that might have the kind is unavailable.
func (c *Cluster) Lookup(ctx context.Context, name string) (Resource, error) {
	short, group, qualified := strings.Cut(strings.ToLower(name), ".")
	return search(ctx, c, func(a *APIs) (Resource, error) {
		within := func(gv schema.GroupVersion) bool {
			return !qualified || group == gv.Group || group == gv.Version+"."+gv.Group
		}
		for _, r := range a.Resources {
			named := short == r.Resource || short == strings.ToLower(r.Kind) || slices.Contains(r.aliases, short)
			if named && within(r.GroupVersion()) {
				return r, nil
			}
		}
		if i := slices.IndexFunc(a.Unavailable, within); i >= 0 {
			return Resource{}, errors.Wrapf(&unavailableError{api: a.Unavailable[i]}, "unknown kind %q", name)
		}
		return Resource{}, errors.Wrapf(ErrNotServed, "unknown kind %q", name)
	})
}

func search(ctx context.Context, c *Cluster, find func(*APIs) (Resource, error)) (Resource, error) {
	if cached := c.use().cache.current.Load(); cached != nil {
		if r, err := find(cached.apis); err == nil {
			return r, nil
		}
	}
	apis, err := c.Discover(ctx)
	if err != nil {
		return Resource{}, err
	}
	return find(apis)
}

func (c *Cluster) mapped(gk schema.GroupKind, version string) (Resource, bool) {
	if c.clients.Mapper == nil {
		return Resource{}, false
	}
	m, err := c.clients.Mapper.RESTMapping(gk, strings.Fields(version)...)
	if err != nil {
		return Resource{}, false
	}
	return Resource{GroupVersionResource: m.Resource, Kind: gk.Kind, Namespaced: m.Scope.Name() == meta.RESTScopeNameNamespace}, true
}
