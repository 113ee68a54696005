package retry

import (
	"context"

	"github.com/go-logr/logr"
)

// Quiet keeps client-go from printing about the context's requests, such as one that is cancelled while its
// reply is read. A logger that the caller has put in the context stays.
func Quiet(ctx context.Context) context.Context {
	if _, err := logr.FromContext(ctx); err == nil {
		return ctx
	}
	return logr.NewContext(ctx, logr.Discard())
}
