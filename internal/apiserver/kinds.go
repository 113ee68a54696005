package apiserver

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

// Served returns a kind in the hinted version, or else in its preferred one.
func (c Client) Served(gk schema.GroupKind, hint string) (kube.Resource, error) {
	if resource, err := c.APIs.Find(gk, hint); err == nil {
		return resource, nil
	}
	return c.APIs.Find(gk, "")
}

// Scoped drops the namespace from a reference to a cluster-scoped object.
func Scoped(apis *kube.APIs, ref kube.Ref) kube.Ref {
	if resource, err := apis.Find(ref.GroupKind(), ""); err == nil && !resource.Namespaced {
		ref.Namespace = ""
	}
	return ref
}

// Stored returns, in its preferred version, each kind whose objects can be listed and made again.
func Stored(apis *kube.APIs) (all []kube.Resource) {
	seen := map[schema.GroupKind]bool{{Group: "events.k8s.io", Kind: "Event"}: true} // the core Events by another name
	for _, r := range apis.Resources {
		if !seen[r.GroupKind()] && slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "create") {
			seen[r.GroupKind()], all = true, append(all, r)
		}
	}
	return all
}

// StoredButDown returns the APIs that do not answer and may store objects, as those for metrics do not.
func StoredButDown(apis *kube.APIs) []schema.GroupVersion {
	return slices.DeleteFunc(slices.Clone(apis.Unavailable), func(gv schema.GroupVersion) bool {
		return strings.HasSuffix("."+gv.Group, ".metrics.k8s.io")
	})
}

// AsStored returns a kind in the version that can be read while its conversion webhook is down, and whether it
// has an API server of its own, whose resource versions are not the cluster's.
func (c Client) AsStored(ctx context.Context, resource kube.Resource) (stored kube.Resource, aggregated bool) {
	if builtin.Group(resource.Group) {
		return resource, false
	}
	crd, err := c.Get(ctx, CRDs(), object.CRDRef(resource))
	if err != nil || crd == nil { // a caller who may not read it gets the version that it asked for
		return resource, err == nil
	}
	if served := object.Define(crd.Object).Served; len(served) > 0 {
		resource.Version = served[0].Version
	}
	return resource, false
}

// CRDs returns the resource of the CustomResourceDefinitions.
func CRDs() kube.Resource {
	return kube.Resource{GroupVersionResource: schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}, Kind: object.CRD}
}

// Core returns a resource of the core group.
func Core(plural, kind string) kube.Resource {
	return kube.Resource{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: plural}, Kind: kind}
}
