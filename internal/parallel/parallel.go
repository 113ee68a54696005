// Package parallel runs functions at once, as errgroup does, and carries a panic in one of them to the goroutine
// that waits. Every goroutine that can reach a caller's code is started through it, so that the caller can recover.
package parallel

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Group is an errgroup.Group whose Wait panics if one of its functions did. The zero value is ready.
type Group struct {
	group    errgroup.Group
	cancel   context.CancelCauseFunc
	first    atomic.Pointer[error]
	panicked atomic.Pointer[carried]
}

// WithContext returns a Group, and a context that ends on the first error or panic, or when Wait returns.
func WithContext(ctx context.Context) (*Group, context.Context) {
	ctx, cancel := context.WithCancelCause(ctx)
	return &Group{cancel: cancel}, ctx
}

// SetLimit bounds the functions that run at once.
func (g *Group) SetLimit(n int) { g.group.SetLimit(n) }

// Go calls f on a new goroutine.
func (g *Group) Go(f func() error) {
	g.group.Go(func() error {
		defer func() {
			if v := recover(); v != nil {
				p, nested := v.(*carried)
				if !nested {
					p = &carried{value: v, stack: debug.Stack()}
				}
				g.panicked.CompareAndSwap(nil, p)
				g.end(context.Canceled)
			}
		}()
		// The error is noted before the others are told, so that theirs, which only follow from it, come second.
		if err := f(); err != nil && g.first.CompareAndSwap(nil, &err) {
			g.end(err)
		}
		return nil
	})
}

// Wait returns the first error once all functions have returned.
func (g *Group) Wait() error {
	_ = g.group.Wait() // Go keeps the errors
	g.end(nil)
	if p := g.panicked.Load(); p != nil {
		panic(p)
	}
	if err := g.first.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *Group) end(cause error) {
	if g.cancel != nil {
		g.cancel(cause)
	}
}

// carried is a panic with the stack of the goroutine on which it happened.
type carried struct {
	value any
	stack []byte
}

func (p *carried) Error() string { return fmt.Sprintf("%v\n\n%s", p.value, p.stack) }

func (p *carried) Unwrap() error {
	err, _ := p.value.(error)
	return err
}
