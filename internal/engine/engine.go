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
	"context"
	stderrors "errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/internal/opt"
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

// Cluster returns the engine's cluster.
func (e *Engine) Cluster() *kube.Cluster { return e.cluster }

// Defaults returns the client's settings.
func (e *Engine) Defaults() opt.Settings { return e.settings }

// Releases returns the store of the releases' records.
func (e *Engine) Releases() record.Store[record.Release] {
	return record.Store[record.Release]{Driver: e.settings.Storage, Kind: record.KindRelease}
}

// Call makes a request, and repeats it while it fails for a passing reason. It keeps its slot while it backs
// off, so a server that answers 429 sees fewer requests at once.
func Call[T any](ctx context.Context, e *Engine, request func() (T, error)) (T, error) {
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
		return retry.Get(ctx, request)
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// Each calls f for the items in parallel and returns all failures, in the items' order.
// Once ctx has ended it starts no more, and reports that once.
func Each[T any](ctx context.Context, e *Engine, items []T, f func(T) error) error {
	failures := make([]error, len(items))
	var workers errgroup.Group
	var panicked atomic.Pointer[workerPanic]
	workers.SetLimit(e.settings.Concurrency)
	for i, item := range items {
		workers.Go(func() error {
			defer func() {
				if v := recover(); v != nil {
					panicked.CompareAndSwap(nil, &workerPanic{value: v, stack: debug.Stack()})
				}
			}()
			if failures[i] = context.Cause(ctx); failures[i] == nil {
				failures[i] = f(item)
			}
			return nil
		})
	}
	_ = workers.Wait() // the failures are collected above
	if p := panicked.Load(); p != nil {
		panic(p)
	}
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

// workerPanic carries a panic of the caller's callback to the caller's goroutine, where it can be recovered
// and where the lock is freed.
type workerPanic struct {
	value any
	stack []byte
}

func (p *workerPanic) Error() string { return fmt.Sprintf("%v\n\n%s", p.value, p.stack) }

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
