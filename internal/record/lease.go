package record

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
)

// lease is the time in which a holder may write. It runs until a fifth of a term before anyone may take over.
// Once it has lapsed the lock is in doubt, until a write of the head renews it or the lock is lost for good.
type lease struct {
	length, endurance time.Duration

	// alive ends, with a cause that is release.ErrLockLost, when the lock is lost for good.
	alive context.Context
	lose  context.CancelCauseFunc

	mu    sync.Mutex
	until time.Time
	timer *time.Timer
	// valid ends when the lease lapses, and renewed is closed when it is next extended.
	valid   context.Context
	lapse   context.CancelFunc
	renewed chan struct{}
	// failure is why the last write of the head failed, if it did.
	failure error
}

func newLease(ctx context.Context, claim Claim) *lease {
	e := &lease{length: claim.Term - claim.Term/5, endurance: claim.Endurance, renewed: make(chan struct{})}
	e.alive, e.lose = context.WithCancelCause(context.WithoutCancel(retry.Quiet(ctx)))
	return e
}

// extend counts the lease from when a successful write was sent, since others may have seen it from then on.
func (e *lease) extend(sent time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.until, e.failure = sent.Add(e.length), nil
	if e.timer == nil {
		e.timer = time.AfterFunc(e.length, func() { e.check() })
	}
	e.timer.Reset(time.Until(e.until))
	if e.valid == nil || e.valid.Err() != nil {
		e.valid, e.lapse = context.WithCancel(e.alive)
	}
	close(e.renewed)
	e.renewed = make(chan struct{})
}

// check returns a context that ends when the lease lapses, and a channel that is closed when it is next extended.
// It reads the clock itself, because a process that was paused can get to a write before its timers fire.
func (e *lease) check() (valid context.Context, renewed <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if late := time.Since(e.until); late >= 0 && e.alive.Err() == nil {
		e.lapse()
		if late >= e.endurance {
			e.lose(lostTo(e.failure))
		} else {
			e.timer.Reset(e.endurance - late)
		}
	}
	return e.valid, e.renewed
}

func (e *lease) fail(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.failure = err
}

// explain adds to err why the head cannot be written.
func (e *lease) explain(err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == nil || errors.Is(err, release.ErrLockLost) {
		return err
	}
	return fmt.Errorf("%w: %w", err, e.failure)
}

func (e *lease) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lose(release.ErrLockLost)
	e.timer.Stop()
}

// lostTo returns release.ErrLockLost with the reason why the lock could not be renewed.
func lostTo(failure error) error {
	switch {
	case failure == nil:
		return release.ErrLockLost
	case apierrors.IsUnauthorized(failure):
		return lostError(retry.CredentialsRefused + ", so the lock cannot be renewed")
	}
	return lostError(release.ErrLockLost.Error() + ", since it could not be renewed: " + failure.Error())
}

// lostError has only the text of a failure, which would otherwise pass for that of any request that it cuts short.
type lostError string

func (e lostError) Error() string { return string(e) }
func (lostError) Unwrap() error   { return release.ErrLockLost }

// within returns a context that ends with ctx or with bound.
func within(ctx, bound context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(bound, func() { cancel(context.Cause(bound)) })
	return ctx, func() { stop(); cancel(nil) }
}

// outlast returns a context that ends headTimeout after ctx does.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(retry.Quiet(ctx)))
	grace := time.AfterFunc(math.MaxInt64, func() { cancel(context.DeadlineExceeded) })
	stop := context.AfterFunc(ctx, func() { grace.Reset(headTimeout) })
	return longer, func() { stop(); grace.Stop(); cancel(nil) }
}
