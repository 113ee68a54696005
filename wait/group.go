package wait

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

// errTooNarrow means that an object no longer has the labels by which its group was read.
var errTooNarrow = errors.New("an object lost its labels")

// group is the objects that one list and watch cover: named ones of a kind and namespace, or a selector's matches.
type group struct {
	*run
	kind               schema.GroupKind
	version, namespace string
	selector           labels.Selector
	position           int
	items              map[string]*item

	resource kube.Resource
	feed     *feed
	// read means that the server has answered.
	read bool
	// unsure means that a verdict rests on another object, of which the feed will bring no news.
	unsure bool
	// changed wakes the inspector, and claimed the settler.
	changed, claimed chan struct{}
	// dependents are those that the inspector has read.
	dependents dependents
	// handling is held while the items show only a part of a change.
	handling sync.Mutex
	// What judging has looked up, so that it asks once.
	statusExpected *bool
	lateClasses    map[string]bool
}

func (r *run) newGroup(kind schema.GroupKind, version, namespace string) *group {
	g := &group{
		run: r, kind: kind, version: version, namespace: namespace,
		items: map[string]*item{}, changed: make(chan struct{}, 1), claimed: make(chan struct{}, 1), lateClasses: map[string]bool{},
	}
	r.groups = append(r.groups, g)
	return g
}

// follow returns when the group is settled.
func (g *group) follow(outer context.Context) error {
	// Each of these ends with an error, which stops the others.
	all, ctx := parallel.WithContext(outer)
	if g.goal == untilReady && g.failFast && hasPods(g.kind) && g.checkFor(g.kind) == nil {
		all.Go(func() error { return g.inspect(ctx) })
	}
	if g.goal == untilReady && g.settles() {
		all.Go(func() error { return g.newSettler().run(ctx) })
	}
	var err error
	all.Go(func() error {
		err = g.track(ctx)
		return cmp.Or(err, errDone)
	})

	switch first := all.Wait(); {
	case errors.Is(first, ErrFailed):
		return ErrFailed
	case errors.Is(first, errDone) && g.goal == once && g.settles():
		err = g.newSettler().once(outer)
	case errors.Is(first, errDone):
		return nil
	case errors.Is(err, kube.ErrNotServed) && g.goal != untilReady:
		g.unserved()
		return nil
	case err != nil && !g.read && errors.Is(outer.Err(), context.DeadlineExceeded) && !errors.Is(context.Cause(outer), err):
		for _, it := range g.items {
			it.status.Message = "cannot be read: " + strings.TrimPrefix(err.Error(), context.Cause(outer).Error()+": ")
		}
	}
	return errors.Wrapf(err, "reading %s", g.describe())
}

func (g *group) describe() string {
	if g.selector == nil && len(g.items) == 1 {
		for _, it := range g.items {
			return it.ref.String()
		}
	}
	return join(" in namespace ", g.kind.String(), g.namespace)
}

func (g *group) unserved() {
	g.read = true
	for _, it := range g.items {
		it.own = Verdict{State: Absent, Message: "the cluster does not serve its kind"}
		g.publish(it)
	}
}

// track runs the group's feed, and starts it anew if it was too narrow or the resource has moved.
func (g *group) track(ctx context.Context) error {
	if err := g.resolve(ctx, false); err != nil {
		return err
	}
	var pause backoff
	for wide := false; ; {
		g.feed = g.newFeed(wide)
		switch err := g.feed.run(ctx, func(c change) error { return g.handle(ctx, c) }); {
		case errors.Is(err, errTooNarrow):
			wide = true
		case apierrors.IsNotFound(err):
			if pause.sleep(ctx) != nil {
				return err // which says why nothing could be read
			}
			if err := g.resolve(ctx, true); err != nil {
				return err
			}
		default:
			return err
		}
	}
}

// resolve finds the resource, and waits for an API that is registered but down.
func (g *group) resolve(ctx context.Context, fresh bool) error {
	var resource kube.Resource
	var err error
	if !fresh {
		resource, err = g.cluster.Resource(ctx, g.kind, g.version)
		if errors.Is(err, kube.ErrUnreachable) || errors.Is(err, kube.ErrNotServed) && g.version == "" {
			return err
		}
	}
	for pause := (backoff{}); fresh || err != nil; fresh = false {
		apis, lost := g.cluster.Discover(ctx)
		if lost != nil {
			return lost
		}
		if resource, err = apis.Find(g.kind, g.version); errors.Is(err, kube.ErrNotServed) {
			resource, err = apis.Find(g.kind, "")
		}
		if err != nil && (errors.Is(err, kube.ErrNotServed) || g.goal == once || pause.sleep(ctx) != nil) {
			return err
		}
	}
	if resource.Namespaced && g.namespace == "" && g.selector == nil {
		return errors.New("the kind is namespaced, and no namespace is given")
	}
	g.resource = resource
	return nil
}

func (g *group) newFeed(wide bool) *feed {
	namespace := g.namespace
	if !g.resource.Namespaced {
		namespace = ""
	}
	f := &feed{source: g.wholeObjects(g.resource.GroupVersionResource, namespace)}
	if g.goal == untilGone || g.onlyExists(g.kind) {
		f.source = metadataOnly(g.cluster, g.resource.GroupVersionResource, namespace)
	}
	if g.selector != nil {
		f.labels = g.selector.String()
		return f
	}
	f.keep = func(obj metav1.Object) bool { return g.items[obj.GetName()] != nil }
	f.names = g.pendingNames
	if names := slices.Collect(maps.Keys(g.items)); len(names) == 1 {
		f.fields = named(names[0])
	} else if !wide {
		f.labels = g.sharedLabels().String()
	}
	return f
}

// sharedLabels leaves out what is no valid label, and so would mean something else in a selector.
func (g *group) sharedLabels() labels.Set {
	var shared labels.Set
	for _, it := range g.items {
		if shared == nil {
			shared = labels.Merge(it.labels, nil)
		}
		maps.DeleteFunc(shared, func(key, value string) bool {
			own, has := it.labels[key]
			return !has || own != value || checkLabel(key, value) != nil
		})
	}
	return shared
}

func (g *group) pendingNames() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	names := []string{}
	for name, it := range g.items {
		if !it.final && !g.reached(it) {
			names = append(names, name)
		}
	}
	return names
}

func (g *group) wake() {
	for _, sleeper := range []chan struct{}{g.changed, g.claimed} {
		select {
		case sleeper <- struct{}{}:
		default:
		}
	}
}

// outcome returns ErrFailed or errDone if the group need not be followed any further.
func (g *group) outcome() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.goal == once {
		return errDone
	}
	settled := len(g.items) > 0 || g.goal == untilGone
	for _, it := range g.items {
		switch {
		case g.reached(it):
		case g.failFast && (it.final || it.status.State == Failed):
			return ErrFailed
		case !it.final:
			settled = false
		}
	}
	if settled {
		return errDone
	}
	return nil
}
