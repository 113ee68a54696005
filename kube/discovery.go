package kube

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"
	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/retry"
)

const (
	firstContactTimeout = 10 * time.Second
	acceptAggregated    = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
		"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"
)

type discoveryCache struct {
	// turn is a mutex that a context can give up on.
	turn    chan struct{}
	current atomic.Pointer[discovered]
}

type discovered struct {
	apis    *APIs
	started time.Time
}

// Discover asks the cluster what it serves now, and caches the answer. Concurrent calls share requests.
// Until the cluster has answered once, it gives up after 10 seconds with ErrUnreachable.
func (c *Cluster) Discover(ctx context.Context) (*APIs, error) {
	asked := time.Now()
	first := c.cache.current.Load() == nil
	if first {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, firstContactTimeout, errors.Errorf("no answer in %s", firstContactTimeout))
		defer cancel()
	}
	apis, err := c.discoverSince(ctx, asked)
	switch {
	case err == nil:
		return apis, nil
	case first && !errors.Is(err, context.Canceled):
		return nil, &unreachableError{err: err}
	}
	return nil, errors.Wrap(err, "discovering the cluster's APIs")
}

type unreachableError struct{ err error }

func (e *unreachableError) Error() string   { return ErrUnreachable.Error() + ": " + e.err.Error() }
func (e *unreachableError) Unwrap() []error { return []error{ErrUnreachable, e.err} }

func (c *Cluster) discoverSince(ctx context.Context, asked time.Time) (*APIs, error) {
	select {
	case c.cache.turn <- struct{}{}:
		defer func() { <-c.cache.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if d := c.cache.current.Load(); d != nil && d.started.After(asked) {
		return d.apis, nil
	}
	started := time.Now()
	apis, err := discover(ctx, c.clients.Typed.Discovery().RESTClient())
	if err != nil {
		return nil, err
	}
	c.cache.current.Store(&discovered{apis: apis, started: started})
	return apis, nil
}

// discover uses the REST client because client-go's discovery client takes no context.
func discover(ctx context.Context, client rest.Interface) (*APIs, error) {
	if client == nil {
		return nil, errors.New("the typed client has no REST client for discovery")
	}
	var core, groups APIs
	apis := &APIs{byKind: map[schema.GroupKind][]Resource{}}
	g, ctx := errgroup.WithContext(retry.Quiet(ctx))
	g.Go(func() error {
		return retry.Do(ctx, func() error { return getJSON(ctx, client, "/version", &apis.Version) })
	})
	g.Go(func() error { return core.read(ctx, client, "/api") })
	g.Go(func() error { return groups.read(ctx, client, "/apis") })
	if err := g.Wait(); err != nil {
		return nil, err
	}
	apis.Resources = slices.Concat(core.Resources, groups.Resources)
	apis.Unavailable = slices.Concat(core.Unavailable, groups.Unavailable)
	for _, r := range apis.Resources {
		apis.byKind[r.GroupKind()] = append(apis.byKind[r.GroupKind()], r)
	}
	return apis, nil
}

func getJSON[T any](ctx context.Context, client rest.Interface, path string, into *T) error {
	body, err := client.Get().AbsPath(path).SetHeader("Accept", acceptAggregated).Do(ctx).Raw()
	if err != nil {
		return err
	}
	return errors.Wrapf(json.Unmarshal(body, into), "the answer to %s is not from a Kubernetes API server", path)
}

// rootDocument is the answer to /api or /apis: Items from a server with aggregated discovery, else one of the others.
type rootDocument struct {
	Items    []discoveryv2.APIGroupDiscovery `json:"items"`
	Versions []string                        `json:"versions"`
	Groups   []metav1.APIGroup               `json:"groups"`
}

func (a *APIs) read(ctx context.Context, client rest.Interface, root string) error {
	var doc rootDocument
	if err := retry.Do(ctx, func() error { return getJSON(ctx, client, root, &doc) }); err != nil {
		return err
	}
	for _, group := range doc.Items {
		for _, v := range group.Versions {
			a.addAggregated(schema.GroupVersion{Group: group.Name, Version: v.Version}, v)
		}
	}
	var versions []schema.GroupVersion
	for _, v := range doc.Versions {
		versions = append(versions, schema.GroupVersion{Version: v})
	}
	for _, group := range doc.Groups {
		for _, v := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: v.Version})
		}
	}
	a.readEach(ctx, client, root, versions)
	return context.Cause(ctx)
}

func (a *APIs) addAggregated(gv schema.GroupVersion, v discoveryv2.APIVersionDiscovery) {
	if v.Freshness == discoveryv2.DiscoveryFreshnessStale {
		a.Unavailable = append(a.Unavailable, gv)
		return
	}
	for _, r := range v.Resources {
		if r.ResponseKind == nil || r.ResponseKind.Kind == "" {
			continue // a holder of subresources only
		}
		a.Resources = append(a.Resources, Resource{
			GroupVersionResource: gv.WithResource(r.Resource), Kind: r.ResponseKind.Kind,
			Namespaced: r.Scope == discoveryv2.ScopeNamespace, Verbs: r.Verbs, aliases: append(r.ShortNames, r.SingularResource),
		})
	}
}

// readEach asks for each API on its own. One that was added to the cluster is asked only once: it may be down,
// and must not hold up runs that do not need it.
func (a *APIs) readEach(ctx context.Context, client rest.Interface, root string, versions []schema.GroupVersion) {
	lists := make([]*metav1.APIResourceList, len(versions))
	var g errgroup.Group
	for i, gv := range versions {
		g.Go(func() error {
			var list metav1.APIResourceList
			again := func(err error) bool { return builtin.Group(gv.Group) && retry.Transient(err) }
			if retry.While(ctx, again, func() error { return getJSON(ctx, client, path.Join(root, gv.String()), &list) }) == nil {
				lists[i] = &list
			}
			return nil
		})
	}
	_ = g.Wait() // failures are the nil lists
	for i, gv := range versions {
		if lists[i] == nil {
			a.Unavailable = append(a.Unavailable, gv)
			continue
		}
		for _, r := range lists[i].APIResources {
			if !strings.Contains(r.Name, "/") {
				a.Resources = append(a.Resources, Resource{
					GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind,
					Namespaced: r.Namespaced, Verbs: r.Verbs, aliases: append(r.ShortNames, r.SingularName),
				})
			}
		}
	}
}
