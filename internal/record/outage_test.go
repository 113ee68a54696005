package record

import (
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

const endurance = 5 * time.Minute

// link is one client's way to the storage, which can be down until some time.
type link struct {
	Store[Release]
	until atomic.Pointer[time.Time]
}

// connect returns a link whose calls fail with failure while it is down, or hang if that is nil.
func connect(s Store[Release], failure error) *link {
	k := &link{}
	k.downFor(0)
	k.Store = meddle(s, func(ctx context.Context, _ string) error {
		switch {
		case !time.Now().Before(*k.until.Load()):
			return nil
		case failure == nil:
			<-ctx.Done()
			return ctx.Err()
		}
		return failure
	})
	return k
}

func (k *link) downFor(d time.Duration) {
	until := time.Now().Add(d)
	k.until.Store(&until)
}

func (k *link) acquire(ctx context.Context) (*Lock[Release], error) {
	time.Sleep(time.Until(*k.until.Load()))
	head, err := k.Head(ctx, web())
	if err != nil {
		return nil, err
	}
	return k.Acquire(ctx, head, Claim{Term: term, Patience: time.Hour, Endurance: endurance})
}

func (k *link) hold(t *testing.T) *Lock[Release] {
	l, err := k.acquire(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Release(context.Background()) })
	return l
}

func writeFor(ctx context.Context, l *Lock[Release], d time.Duration, during func() func()) error {
	_, err := Fenced(ctx, l, func(ctx context.Context) (struct{}, error) {
		defer during()()
		return struct{}{}, retry.Sleep(ctx, d)
	})
	return err
}

func unobserved() func() { return func() {} }

func TestHolderGoesOnAfterAnOutage(t *testing.T) {
	for name, failure := range map[string]error{"refused": storage.ErrUnavailable, "silent": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore()
				k := connect(s, failure)
				l := k.hold(t)
				work, cancel := l.Guard(t.Context())
				defer cancel()

				k.downFor(time.Minute)
				var starts []time.Duration
				began := time.Now()
				require.NoError(t, retry.Sleep(work, term*4/5-time.Second))
				require.NoError(t, writeFor(work, l, 2*time.Second, func() func() {
					starts = append(starts, time.Since(began))
					return unobserved()
				}))
				require.Len(t, starts, 2, "the write that doubt cut short is repeated")
				assert.GreaterOrEqual(t, starts[1], time.Minute)

				state := stateOf(put(t, l, []byte("data")))
				k.downFor(time.Minute)
				require.NoError(t, l.Save(work, state))
				k.downFor(time.Minute)
				require.NoError(t, l.Release(t.Context()))
				head := storedHead(t, s)
				assert.Nil(t, head.Lock)
				assert.Equal(t, state, head.State)
			})
		})
	}
}

func TestHolderOutlastsAnOutageBeforeAWaiterThatSharedIt(t *testing.T) {
	for outage := 13 * time.Second; outage < time.Minute; outage += 1700 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			k := connect(newStore(), storage.ErrUnavailable)
			l := k.hold(t)
			var waiter sync.WaitGroup
			waiter.Go(func() { assert.True(t, k.hold(t).Contended) })
			time.Sleep(term)
			k.downFor(outage)
			time.Sleep(outage + term)
			require.NoError(t, writeFor(t.Context(), l, 0, unobserved), outage)
			require.NoError(t, l.Release(t.Context()))
			waiter.Wait()
		})
	}
}

func TestLockIsLostForGood(t *testing.T) {
	for name, c := range map[string]struct {
		failure error
		rival   bool
		within  time.Duration
		text    string
	}{
		"taken over":    {storage.ErrUnavailable, true, 2 * time.Minute, "the lock was lost"},
		"away too long": {storage.ErrUnavailable, false, endurance + term, "the lock was lost, since it could not be renewed: storage is unavailable"},
		"refused":       {io.ErrClosedPipe, false, term, "the lock was lost, since it could not be renewed: io: read/write on closed pipe"},
		"token expired": {apierrors.NewUnauthorized("expired"), false, term, "the credentials were refused, so the lock cannot be renewed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore()
				k := connect(s, c.failure)
				l, began := k.hold(t), time.Now()
				if k.downFor(time.Hour); c.rival {
					k.downFor(time.Minute)
					require.NoError(t, hold(t, s).Release(t.Context()))
				}
				err := writeFor(t.Context(), l, time.Hour, unobserved)
				require.ErrorIs(t, err, release.ErrLockLost)
				require.EqualError(t, err, c.text)
				assert.Less(t, time.Since(began), c.within)
				assert.Equal(t, err, l.Lost())
				assert.ErrorContains(t, l.Save(t.Context(), Release{}), c.text)
			})
		})
	}
}

func TestCancelledRunDoesNotSitOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := connect(newStore(), storage.ErrUnavailable)
		l, began := k.hold(t), time.Now()
		k.downFor(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, l.Save(ctx, Release{}), storage.ErrUnavailable)
		require.NoError(t, l.Release(ctx))
		assert.Equal(t, time.Second+headTimeout, time.Since(began))
	})
}

// Four runs, each on a link that fails at random for up to three terms, write as much as they may.
func TestModelOfRivalsInOutages(t *testing.T) {
	var regained, lost atomic.Int32
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			s := newStore()
			first := hold(t, s) // so that the head and its epoch stay
			require.NoError(t, first.Save(t.Context(), stateOf(Blob{})))
			require.NoError(t, first.Release(t.Context()))
			var writing atomic.Int32
			var newest atomic.Int64
			var runs sync.WaitGroup
			for i, failure := range []error{storage.ErrUnavailable, nil, storage.ErrUnavailable, nil} {
				k, random := connect(s, failure), rand.New(rand.NewPCG(seed, uint64(i)))
				upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
				runs.Go(func() {
					for range 5 {
						l, err := k.acquire(t.Context())
						if !assert.NoError(t, err) {
							return
						}
						for n := 0; n < 6 && err == nil; n++ {
							if random.IntN(3) == 0 {
								k.downFor(upTo(3 * term))
							}
							tries := 0
							err = writeFor(t.Context(), l, upTo(term), func() func() {
								tries++
								assert.EqualValues(t, 1, writing.Add(1), "two runs write together, with seed %d", seed)
								assert.LessOrEqual(t, newest.Swap(l.Head().Epoch), l.Head().Epoch, "a run writes after its successor, with seed %d", seed)
								return func() { writing.Add(-1) }
							})
							if tries > 1 {
								regained.Add(1)
							}
						}
						if err != nil && assert.ErrorIs(t, err, release.ErrLockLost) {
							lost.Add(1)
						}
						assert.NoError(t, l.Release(t.Context()))
						time.Sleep(upTo(4 * term))
					}
				})
			}
			runs.Wait()
		})
	}
	t.Log("regained", regained.Load(), "lost", lost.Load())
	assert.Greater(t, min(regained.Load(), lost.Load()), int32(5))
}
