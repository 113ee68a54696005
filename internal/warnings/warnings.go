// Package warnings routes the API server's warning headers to the call that caused them.
package warnings

import "context"

type sinkKey struct{}

// To returns a context whose requests report their warnings to sink.
func To(ctx context.Context, sink func(text string)) context.Context {
	return context.WithValue(ctx, sinkKey{}, sink)
}

// Handler is a rest.WarningHandlerWithContext. It replaces client-go's default, which prints.
type Handler struct{}

// HandleWarningHeaderWithContext passes a warning to the context's sink, if there is one.
func (Handler) HandleWarningHeaderWithContext(ctx context.Context, code int, _, text string) {
	const persistentWarning = 299
	if sink, ok := ctx.Value(sinkKey{}).(func(string)); ok && code == persistentWarning && text != "" {
		sink(text)
	}
}
