package record

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/retry"
)

func TestDriversPanicReachesTheCaller(t *testing.T) {
	for _, where := range []string{"put chunk", "get chunk", "list chunk", "delete chunk", "put head"} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var puts, struck atomic.Int32
				s := newStore()
				faulty := meddle(s, func(_ context.Context, call string) error {
					if call == "put head" && puts.Add(1) == 1 {
						return nil // the next is a renewal
					}
					if call == where && struck.Add(1) == 1 {
						panic(io.ErrNoProgress)
					}
					return nil
				})
				defer func() {
					err, _ := recover().(error)
					require.ErrorIs(t, err, io.ErrNoProgress)
					next, err := acquire(t, s, 0)
					require.NoError(t, err, "the lock was freed")
					assert.NoError(t, next.Release(t.Context()))
				}()
				l, err := acquire(t, faulty, 0)
				require.NoError(t, err)
				defer func() { _ = l.Release(t.Context()) }()
				ctx, cancel := l.Guard(t.Context())
				defer cancel()
				if err := retry.Sleep(ctx, term/2); where == "put head" || where == "list chunk" {
					require.Error(t, err, "the run is stopped")
					return
				}
				_, _ = io.ReadAll(faulty.Open(ctx, web(), put(t, l, []byte("data"))))
			})
		})
	}
}
