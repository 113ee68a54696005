// Package engine carries out every verb. Install, upgrade, rollback and uninstall differ only in the objects
// that they want, and data flows one way:
//
//	render → normalise → read live → plan ─ nothing to change ─→ wait
//	                                   └→ lock → preflight → approve → record intent
//	                                        → pre hooks → per stage: apply, wait → post hooks → prune → commit
//
// run.go holds that sequence, and each stage of it has a file of its own.
package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/storage"
)

// Engine is what davit.Client is made of.
type Engine struct {
	cluster  *kube.Cluster
	settings opt.Settings
	// slots bounds the requests in flight over all runs.
	slots chan struct{}
	// recordsInCluster is set for the default storage, and contacted once a query has reached the cluster.
	recordsInCluster bool
	contacted        atomic.Bool
}

// New returns an engine. It makes no request.
func New(cluster *kube.Cluster, s opt.Settings) (*Engine, error) {
	if cluster == nil {
		return nil, Invalid("the cluster is nil")
	}
	if err := checkClient(&s); err != nil {
		return nil, err
	}
	e := &Engine{cluster: cluster, settings: s, slots: make(chan struct{}, s.Concurrency), recordsInCluster: s.Storage == nil}
	if e.recordsInCluster {
		e.settings.Storage = storage.Secrets(cluster.Typed())
	}
	return e, nil
}

// Missing returns the engine of a client that is nil. Every call of it fails.
func Missing() *Engine {
	e := &Engine{settings: opt.Defaults()}
	e.settings.NoClient = true
	return e
}

// Cluster returns the engine's cluster.
func (e *Engine) Cluster() *kube.Cluster { return e.cluster }

// Defaults returns the client's settings.
func (e *Engine) Defaults() opt.Settings { return e.settings }

// Releases returns the store of the releases' records.
func (e *Engine) Releases() record.Store[record.Release] {
	return record.Store[record.Release]{Driver: e.settings.Storage, Kind: record.KindRelease}
}

// ErrNoPath stands for a 404 that is not the API server's word on an object. It comes from a gateway, or is about
// a kind that is not served.
var ErrNoPath = errors.New("the answer is a 404 that does not come from the API, and says nothing of the object")

// Unserved reports whether err is ErrNoPath because the cluster has stopped serving the resource. Discovery lags a
// little behind that.
func (e *Engine) Unserved(ctx context.Context, resource kube.Resource, err error) bool {
	const lag = time.Second
	began := time.Now()
	return errors.Is(err, ErrNoPath) && errors.Is(retry.While(ctx, func(err error) bool { return errors.Is(err, ErrNoPath) && time.Since(began) < lag }, func() error {
		apis, failure := e.cluster.Discover(ctx)
		if failure == nil {
			_, failure = apis.Find(resource.GroupKind(), "")
		}
		return cmp.Or(failure, err)
	}), kube.ErrNotServed)
}

// Call makes a request, and repeats it while it fails for a passing reason. It keeps its slot while it backs
// off, so a server that answers 429 sees fewer requests at once.
func Call[T any](ctx context.Context, e *Engine, request func() (T, error)) (T, error) {
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
		v, err := retry.Get(ctx, request)
		if apierrors.IsNotFound(err) && !retry.Absent(err) {
			err = ErrNoPath
		}
		return v, err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// Each calls f for the items in parallel and returns all failures, in the items' order.
// Once ctx has ended it starts no more, and reports that once.
func Each[T any](ctx context.Context, e *Engine, items []T, f func(T) error) error {
	failures := make([]error, len(items))
	var workers parallel.Group
	workers.SetLimit(e.settings.Concurrency)
	for i, item := range items {
		workers.Go(func() error {
			if failures[i] = context.Cause(ctx); failures[i] == nil {
				failures[i] = f(item)
			}
			return nil
		})
	}
	_ = workers.Wait() // the failures are collected above
	if cause := context.Cause(ctx); cause != nil {
		told := false
		for i, err := range failures {
			if errors.Is(err, cause) {
				if told {
					failures[i] = nil
				}
				told = true
			}
		}
	}
	return stderrors.Join(failures...)
}

// WithTimeout is context.WithTimeout with a cause that says how long the time was. Every request is made
// under such a context, so this is also where client-go is silenced.
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(retry.Quiet(ctx), d, Tag(context.DeadlineExceeded, fmt.Errorf("timed out after %s", d)))
}

// Tag returns err, with its text unchanged, as an error that also matches kind.
func Tag(kind, err error) error { return &tagged{kind: kind, error: err} }

type tagged struct {
	error
	kind error
}

func (t *tagged) Unwrap() error        { return t.error }
func (t *tagged) Is(target error) bool { return target == t.kind }

// recordPlaces are where a namespace may have records: in the client's storage, and in its own Secrets and
// ConfigMaps, which would be deleted with it whoever wrote them.
func (e *Engine) recordPlaces() []storage.Driver {
	return []storage.Driver{e.settings.Storage, storage.Secrets(e.cluster.Typed()), storage.ConfigMaps(e.cluster.Typed())}
}
