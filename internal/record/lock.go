package record

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// headTimeout bounds a write of the head, which a cancelled context does not stop.
const headTimeout = 15 * time.Second

// Lock is a held lock. It lives in the head, so a holder that has lost it cannot save.
type Lock[S State] struct {
	// Contended says that the head changed between the caller's reading it and the taking of the lock.
	Contended bool

	store Store[S]
	key   release.Key
	term  time.Duration

	// alive ends with release.ErrLockLost a fifth of a term before anyone may take over.
	alive   context.Context
	lose    context.CancelCauseFunc
	expires atomic.Pointer[time.Time]
	expiry  *time.Timer

	stop    context.CancelFunc
	workers sync.WaitGroup

	mu   sync.Mutex // serialises writes of the head
	head Head[S]

	chunks ledger
}

func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(retry.Quiet(ctx)), headTimeout)
}

func (l *Lock[S]) start(ctx context.Context, sent time.Time) {
	l.alive, l.lose = context.WithCancelCause(context.WithoutCancel(ctx))
	l.expiry = time.AfterFunc(l.term, func() { l.lose(release.ErrLockLost) })
	l.extend(sent)
	l.chunks.begin(l.head.ID, l.head.Epoch, chunkNames(l.head.State))
	ctx, l.stop = context.WithCancel(l.alive)
	l.workers.Go(func() { l.renew(ctx) })
	l.workers.Go(func() { l.survey(ctx) })
}

// extend counts the term from when a successful write was sent, since others may have seen it from then on.
func (l *Lock[S]) extend(sent time.Time) {
	expires := sent.Add(l.term - l.term/5)
	l.expires.Store(&expires)
	l.expiry.Reset(time.Until(expires))
}

func (l *Lock[S]) renew(ctx context.Context) {
	for retry.Sleep(ctx, l.term/5) == nil {
		// A failure is tried again at the next beat, until the expiry timer ends the lock.
		_ = l.swap(l.alive, func(*Head[S]) {})
	}
}

// Held returns release.ErrLockLost if the lock may have passed to another run. It reads the clock itself,
// because a process that was paused can get to a write before its timers fire.
func (l *Lock[S]) Held() error {
	if time.Now().After(*l.expires.Load()) {
		l.lose(release.ErrLockLost)
	}
	return context.Cause(l.alive)
}

// Guard returns a context that also ends, with release.ErrLockLost, when the lock is lost.
func (l *Lock[S]) Guard(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.alive, func() { cancel(context.Cause(l.alive)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Finishing returns a context for recording an outcome: it outlasts ctx by some seconds, but not the lock.
func (l *Lock[S]) Finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := detach(ctx)
	ctx, unguard := l.Guard(ctx)
	return ctx, func() { unguard(); cancel() }
}

// Head returns the head as last saved. Its state is shared, and must be copied before it is changed.
func (l *Lock[S]) Head() *Head[S] {
	l.mu.Lock()
	defer l.mu.Unlock()
	head := l.head
	return &head
}

// Save replaces the record's state. Once begun, it is not stopped by the end of ctx.
func (l *Lock[S]) Save(ctx context.Context, state S) error {
	ctx, cancel := l.Finishing(ctx)
	defer cancel()
	return errors.Wrapf(l.swap(ctx, func(h *Head[S]) { h.State = state }), "saving %s %s", l.store.Kind, l.key)
}

func (l *Lock[S]) swap(ctx context.Context, change func(*Head[S])) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.Held(); err != nil {
		return err
	}
	next, holder := l.head, *l.head.Lock
	holder.Beat++
	next.Lock = &holder
	change(&next)
	surveyed := l.chunks.surveyed()
	sent, err := l.put(ctx, next)
	switch {
	case errors.Is(err, storage.ErrConflict):
		l.lose(release.ErrLockLost)
		return release.ErrLockLost
	case err != nil:
		l.chunks.doubt(chunkNames(next.State))
		return err
	}
	l.extend(sent)
	l.chunks.confirm(surveyed)
	return nil
}

// put writes next over the version last seen, and returns when the write that landed was sent.
// A conflict with a head that still carries our token is an earlier write of ours whose reply was lost.
func (l *Lock[S]) put(ctx context.Context, next Head[S]) (sent time.Time, err error) {
	data, err := json.Marshal(next)
	if err != nil {
		return sent, err
	}
	if len(data) > storage.MaxEntrySize {
		return sent, errors.Errorf("the head would be %d bytes, over the limit of %d", len(data), storage.MaxEntrySize)
	}
	for {
		next.version, err = persist(ctx, func() (string, error) {
			sent = time.Now()
			return l.store.Driver.Put(ctx, storage.Entry{Key: l.store.headKey(l.key), Data: data, Version: l.head.version})
		})
		if err == nil {
			l.head = next
			return sent, nil
		}
		if err = l.resync(ctx, err); err != nil {
			return sent, err
		}
	}
}

// resync returns nil if err is a conflict with a write of our own, whose version it then adopts.
func (l *Lock[S]) resync(ctx context.Context, err error) error {
	if !errors.Is(err, storage.ErrConflict) {
		return err
	}
	now, readErr := l.store.Head(ctx, l.key)
	if readErr != nil {
		return readErr
	}
	if now.Lock == nil || now.Lock.Token != l.head.Lock.Token || now.version == l.head.version {
		return err
	}
	l.head.version = now.version
	return nil
}

// Release collects the chunks that the saved state does not name, and then frees the lock, or removes the
// head if the state is empty. In that order, a crash leaves a dead holder, and the next run collects again.
// It is not stopped by the end of ctx, and does nothing to a record whose lock was lost.
func (l *Lock[S]) Release(ctx context.Context) error {
	ctx, cancel := l.Finishing(ctx)
	defer cancel()
	defer l.expiry.Stop()
	if l.Held() == nil {
		l.collect(ctx)
	}
	l.stop()
	l.workers.Wait()
	if l.Held() != nil {
		return nil
	}
	err := l.unlock(ctx)
	if errors.Is(err, storage.ErrConflict) || errors.Is(err, storage.ErrNotFound) {
		return nil // the write landed and its reply was lost
	}
	return errors.Wrapf(err, "unlocking %s %s", l.store.Kind, l.key)
}

func (l *Lock[S]) unlock(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.head.State.Blobs()) > 0 {
		next := l.head
		next.Lock = nil
		_, err := l.put(ctx, next)
		return err
	}
	for {
		err := l.store.delete(ctx, l.store.headKey(l.key), l.head.version)
		if err == nil {
			return nil
		}
		if err = l.resync(ctx, err); err != nil {
			return err
		}
	}
}

func (s Store[S]) delete(ctx context.Context, key storage.Key, version string) error {
	_, err := persist(ctx, func() (struct{}, error) { return struct{}{}, s.Driver.Delete(ctx, key, version) })
	return err
}
