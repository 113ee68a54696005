package parallel

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFirstErrorEndsTheOthers(t *testing.T) {
	g, ctx := WithContext(t.Context())
	g.Go(func() error { <-ctx.Done(); return ctx.Err() })
	g.Go(func() error { return io.EOF })
	assert.Equal(t, io.EOF, g.Wait())
	assert.Equal(t, io.EOF, context.Cause(ctx))
}

func TestPanicReachesTheWaiterThroughNestedGroups(t *testing.T) {
	defer func() {
		err, _ := recover().(error)
		require.ErrorIs(t, err, io.EOF)
		assert.Contains(t, err.Error(), "parallel_test.go", "the stack is that of the panic")
	}()
	g, ctx := WithContext(t.Context())
	g.Go(func() error { <-ctx.Done(); return ctx.Err() })
	g.Go(func() error {
		var inner Group
		inner.Go(func() error { panic(io.EOF) })
		return inner.Wait()
	})
	_ = g.Wait()
}
