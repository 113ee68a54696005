// Package watches reads a watch, and tells the ways in which one can end.
package watches

import (
	"context"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/davit/davit/internal/retry"
)

// silence is how long a watch may send nothing before its connection is taken for dead. The server sends a
// bookmark every minute. A timeout on its side would not do, since the news of that would be lost too.
const silence = 90 * time.Second

// ErrBroken means that a watch cannot be resumed from where it was, so its objects have to be listed again.
var ErrBroken = errors.New("the watch broke off")

// Opener is a client's Watch method.
type Opener func(context.Context, metav1.ListOptions) (watch.Interface, error)

// Read opens one watch, hands its objects to handle, and moves the options' ResourceVersion along. It returns nil
// if the watch has ended and can be resumed with those options.
func Read(outer context.Context, open Opener, options *metav1.ListOptions, handle func(obj metav1.Object, deleted bool) error) error {
	ctx, cancel := context.WithCancel(outer)
	defer cancel()
	dead := time.AfterFunc(silence, cancel)
	defer dead.Stop()

	options.AllowWatchBookmarks = true
	var w watch.Interface
	err := retry.While(ctx, func(err error) bool { return retry.Transient(err) && !outOfRange(err) }, func() (err error) {
		w, err = open(ctx, *options)
		return err
	})
	switch {
	case outOfRange(err):
		return ErrBroken
	case err != nil && ctx.Err() != nil:
		return context.Cause(outer)
	case err != nil:
		return err
	}
	defer func() {
		w.Stop()
		for open := true; open; { // the channel is closed by the watch's goroutine, as it ends
			_, open = <-w.ResultChan()
		}
	}()
	for {
		var e watch.Event
		var open bool
		select {
		case <-ctx.Done():
		case e, open = <-w.ResultChan():
		}
		// The cause is client-go's own report of a connection that broke.
		if !open || e.Type == watch.Error && apierrors.HasStatusCause(apierrors.FromObject(e.Object), "ClientWatchDecoding") {
			return context.Cause(outer)
		}
		obj, err := meta.Accessor(e.Object)
		if e.Type == watch.Error || err != nil { // if the fault lasts, the list meets it too
			return ErrBroken
		}
		dead.Reset(silence)
		if options.ResourceVersion = obj.GetResourceVersion(); e.Type == watch.Bookmark {
			continue
		}
		if err := handle(obj, e.Type == watch.Deleted); err != nil {
			return err
		}
	}
}

// outOfRange reports whether a version has expired, or is yet to come, as after a restore of etcd.
func outOfRange(err error) bool {
	return Expired(err) || apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

// Expired reports whether the server no longer has the version that a list or a watch asked for.
func Expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// Refused reports whether the caller has to do without the verb that failed.
func Refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
}
