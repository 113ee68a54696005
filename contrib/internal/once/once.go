// Package once keeps the result of a slow call that takes a context.
package once

import (
	"context"
	"sync"
)

// Value holds the first successful result. Unlike sync.OnceValues it keeps no failure, which may belong
// to one caller's context, and a caller can stop waiting for another. The zero value is ready to use.
type Value[T any] struct {
	init  sync.Once
	turn  chan struct{}
	done  bool
	value T
}

// Get returns the kept result, or else calls f, which never runs twice at the same time.
func (v *Value[T]) Get(ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	var zero T
	if ctx.Err() != nil {
		return zero, context.Cause(ctx)
	}
	v.init.Do(func() { v.turn = make(chan struct{}, 1) })
	select {
	case v.turn <- struct{}{}:
		defer func() { <-v.turn }()
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
	if !v.done {
		value, err := f(ctx)
		if err != nil {
			return zero, err
		}
		v.value, v.done = value, true
	}
	return v.value, nil
}
