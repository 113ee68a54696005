// Package oldkey lets a reader learn, through any drivers in between, that an entry was encrypted with a key that is on its
// way out.
package oldkey

import (
	"context"
	"sync/atomic"
)

type contextKey struct{}

// Watch returns a context for reading, and what says afterwards whether an older key was needed.
func Watch(ctx context.Context) (context.Context, *atomic.Bool) {
	needed := &atomic.Bool{}
	return context.WithValue(ctx, contextKey{}, needed), needed
}

// Note is for a cipher that has needed one.
func Note(ctx context.Context) {
	if needed, ok := ctx.Value(contextKey{}).(*atomic.Bool); ok {
		needed.Store(true)
	}
}
