package once

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeepsOnlySuccess(t *testing.T) {
	var v Value[int]
	_, err := v.Get(t.Context(), func(context.Context) (int, error) { return 1, io.EOF })
	require.ErrorIs(t, err, io.EOF)
	for _, n := range []int{2, 3} {
		got, err := v.Get(t.Context(), func(context.Context) (int, error) { return n, nil })
		require.NoError(t, err)
		assert.Equal(t, 2, got)
	}
}

func TestWaitingEndsWithTheContext(t *testing.T) {
	var v Value[int]
	_, err := v.Get(t.Context(), func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithCancel(ctx)
		go cancel()
		return v.Get(ctx, func(context.Context) (int, error) { return 1, nil })
	})
	assert.ErrorIs(t, err, context.Canceled)
}
