package operator

import (
	"context"
	"iter"
	"reflect"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/retry"
)

const (
	// reopenDelay keeps a server that closes every watch at once from being flooded.
	reopenDelay = 100 * time.Millisecond
	// pollInterval is for callers who may not list or watch the resource.
	pollInterval = time.Second
	// watchSeconds bounds the time for which a connection that died in silence goes unnoticed.
	watchSeconds = 300
)

// errOver ends a watch that has nothing more to yield.
var errOver = errors.New("the watch is over")

// Watch yields the state of the newest run, and then each change, until it is Installed or Uninstalled.
// What an earlier run left on the resource shows as Pending. Failed is a state like the others, and the watch
// goes on, since operators try again.
//
// An error is the last thing yielded: ErrDeleted, ErrUnknownState, ErrSuperseded, release.ErrNotFound if there
// was no resource to begin with, or the cause of the context's end. Only the context limits the time.
// Leaving the loop ends the watch.
func (o *Operator) Watch(ctx context.Context) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		w := &watcher{Operator: o, tracker: tracker{protocol: o.protocol}, yield: yield}
		err := w.follow(ctx)
		if errors.Is(err, errOver) {
			return
		}
		if ctx.Err() != nil && w.last.Phase != "" {
			err = errors.WithMessagef(context.Cause(ctx), "it is still %s", w.last.Phase)
		}
		yield(w.last, o.fail(err))
	}
}

// watcher is one loop over Watch. It runs in the caller's goroutine.
type watcher struct {
	*Operator
	tracker tracker
	yield   func(State, error) bool

	client dynamic.ResourceInterface
	uid    types.UID
	last   State
	// version is where the next watch resumes. It is empty if the resource has to be listed first.
	version string
}

func (w *watcher) follow(ctx context.Context) error {
	client, live, err := w.get(ctx)
	if err != nil {
		return err
	}
	if live == nil {
		w.last.Phase = Absent
		return errNotPrepared()
	}
	w.client, w.uid, w.version = client, live.GetUID(), live.GetResourceVersion()
	if err := w.see(live); err != nil {
		return err
	}
	if w.last.Phase == Pending && !w.protocol.Trigger.Cleared && w.tracker.asked.Version != "" {
		// The run may have come and gone, and left the resource as it was. The server's history shows that.
		w.version = w.tracker.asked.Version
	}
	for {
		err := retry.Do(ctx, func() error { return w.stream(ctx) })
		switch {
		case apierrors.IsForbidden(err):
			return w.poll(ctx)
		case apierrors.IsNotFound(err): // its CRD is gone
			return w.see(nil)
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
			w.version = ""
		case err != nil:
			return err
		}
		if err := retry.Sleep(ctx, reopenDelay); err != nil {
			return err
		}
	}
}

// stream follows one watch, and returns nil when the server closes it.
func (w *watcher) stream(ctx context.Context) error {
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", w.protocol.Resource.Name).String()}
	if w.version == "" {
		if err := w.list(ctx, options); err != nil {
			return err
		}
	}
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = w.version, true, new(int64(watchSeconds))
	stream, err := w.client.Watch(ctx, options)
	if err != nil {
		return w.broken(err)
	}
	defer func() {
		stream.Stop()
		for open := true; open; { // the watch's goroutine closes the channel as it ends
			_, open = <-stream.ResultChan()
		}
	}()
	for event := range stream.ResultChan() {
		live, isObject := event.Object.(*unstructured.Unstructured)
		if event.Type == watch.Error || !isObject {
			return w.broken(apierrors.FromObject(event.Object))
		}
		switch w.version = live.GetResourceVersion(); event.Type {
		case watch.Deleted:
			err = w.see(nil)
		case watch.Added, watch.Modified:
			err = w.see(live)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// broken returns nil for the failures after which a watch can simply be opened again.
func (w *watcher) broken(err error) error {
	if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) { // as after a restore of etcd
		w.version = ""
		return nil
	}
	if apierrors.HasStatusCause(err, "ClientWatchDecoding") { // client-go's word for a connection that broke
		return nil
	}
	return err
}

func (w *watcher) list(ctx context.Context, options metav1.ListOptions) error {
	list, err := engine.Call(ctx, w.engine, func() (*unstructured.UnstructuredList, error) { return w.client.List(ctx, options) })
	if err != nil {
		return err
	}
	if w.version = list.GetResourceVersion(); len(list.Items) == 0 {
		return w.see(nil)
	}
	return w.see(&list.Items[0])
}

func (w *watcher) poll(ctx context.Context) error {
	for {
		_, live, err := w.get(ctx)
		if err == nil {
			err = w.see(live)
		}
		if err == nil {
			err = retry.Sleep(ctx, pollInterval)
		}
		if err != nil {
			return err
		}
	}
}

// see yields the resource's state if that has changed. It returns nil if the watch goes on.
func (w *watcher) see(live *unstructured.Unstructured) error {
	if live == nil || live.GetUID() != w.uid {
		w.last = State{Phase: Absent}
		return ErrDeleted
	}
	state, err := w.tracker.observe(live)
	if state.Phase != Failed { // only then is the clearing of the trigger news
		w.last.Triggered = state.Triggered
	}
	changed := !reflect.DeepEqual(state, w.last)
	w.last = state
	if wanted := w.tracker.wanted; state.Phase.final() && wanted != "" && wanted != state.Phase {
		return errors.Wrapf(ErrSuperseded, "it is %s, not %s", state.Phase, wanted)
	}
	if err == nil && changed && (!w.yield(state, nil) || state.Phase.final()) {
		return errOver
	}
	return err
}
