package parallel

import (
	"context"
	"errors"
)

// Each calls f for the items, at most limit at once, and returns all failures in the items' order.
// Once ctx has ended it starts no more, and reports that once.
func Each[T any](ctx context.Context, limit int, items []T, f func(T) error) error {
	failures := make([]error, len(items))
	var workers Group
	workers.SetLimit(limit)
	for i, item := range items {
		workers.Go(func() error {
			if failures[i] = context.Cause(ctx); failures[i] == nil {
				failures[i] = f(item)
			}
			return nil
		})
	}
	_ = workers.Wait() // the failures are collected above
	cause, told := context.Cause(ctx), false
	for i, err := range failures {
		if cause != nil && errors.Is(err, cause) {
			if told {
				failures[i] = nil
			}
			told = true
		}
	}
	return errors.Join(failures...)
}
