package record

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// meddled is a driver that asks before each call, which it names as "put head" or "delete chunk".
type meddled struct {
	storage.Driver
	before func(ctx context.Context, call string) error
}

func meddle(s Store[Release], before func(ctx context.Context, call string) error) Store[Release] {
	return Store[Release]{Driver: meddled{s.Driver, before}, Kind: s.Kind}
}

func (m meddled) ask(ctx context.Context, verb, bucket string) error {
	if strings.Contains(bucket, ".") {
		return m.before(ctx, verb+" chunk")
	}
	return m.before(ctx, verb+" head")
}

func (m meddled) Get(ctx context.Context, key storage.Key) (storage.Entry, error) {
	if err := m.ask(ctx, "get", key.Bucket); err != nil {
		return storage.Entry{}, err
	}
	return m.Driver.Get(ctx, key)
}

func (m meddled) Put(ctx context.Context, e storage.Entry) (string, error) {
	if err := m.ask(ctx, "put", e.Key.Bucket); err != nil {
		return "", err
	}
	return m.Driver.Put(ctx, e)
}

func (m meddled) Delete(ctx context.Context, key storage.Key, version string) error {
	if err := m.ask(ctx, "delete", key.Bucket); err != nil {
		return err
	}
	return m.Driver.Delete(ctx, key, version)
}

func (m meddled) List(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
	if err := m.ask(ctx, "list", q.Bucket); err != nil {
		return nil, err
	}
	return m.Driver.List(ctx, q)
}

func slowAt(s Store[Release], slow string, delay time.Duration) Store[Release] {
	return meddle(s, func(ctx context.Context, call string) error {
		if call != slow {
			return nil
		}
		return retry.Sleep(ctx, delay)
	})
}

func storedChunks(t *testing.T, s Store[Release]) []storage.Entry {
	chunks, err := s.Driver.List(t.Context(), storage.Query{Bucket: "release.web"})
	require.NoError(t, err)
	return chunks
}

func storedHead(t *testing.T, s Store[Release]) *Head[Release] {
	head, err := s.Head(t.Context(), web())
	require.NoError(t, err)
	return head
}

func TestSlowCleanUpFailsNoRun(t *testing.T) {
	for _, slow := range []string{"delete chunk", "list chunk"} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore()
			l := hold(t, slowAt(s, slow, time.Hour))
			put(t, l, []byte("old"))
			require.NoError(t, l.Save(t.Context(), stateOf(put(t, l, []byte("new")))))
			require.NoError(t, l.Release(t.Context()), slow)
			assert.Nil(t, storedHead(t, s).Lock, slow)

			require.NoError(t, hold(t, s).Release(t.Context()))
			assert.Len(t, storedChunks(t, s), 1, "the next holder finishes it")
		})
	}
}

func TestSlowRemovalGoesOnWhileItMakesProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		l := hold(t, slowAt(s, "delete chunk", 10*time.Second))
		for range 100 {
			put(t, l, nil)
		}
		require.NoError(t, l.Release(t.Context()))
		assert.Empty(t, storedChunks(t, s))
		assert.False(t, storedHead(t, s).Exists())
	})
}

func TestHeadOutlivesChunksThatWereNotDeleted(t *testing.T) {
	for _, refusal := range []error{io.ErrClosedPipe, nil} {
		synctest.Test(t, func(t *testing.T) {
			s := newStore()
			l := hold(t, meddle(s, func(ctx context.Context, call string) error {
				switch {
				case call != "delete chunk":
					return nil
				case refusal != nil:
					return refusal
				}
				return retry.Sleep(ctx, time.Hour)
			}))
			put(t, l, nil)
			require.ErrorIs(t, l.Release(t.Context()), refusal)
			require.True(t, storedHead(t, s).Exists())

			next, err := acquire(t, s, 0)
			require.NoError(t, err, "it is taken over at once")
			require.NoError(t, next.Release(t.Context()))
			assert.Empty(t, storedChunks(t, s))
			assert.False(t, storedHead(t, s).Exists())
		})
	}
}

// later is a kind of record that has moved on to a second format.
type later struct{ Release }

func (later) Format() int { return 2 }

func TestEachKindHasItsOwnFormat(t *testing.T) {
	releases := newStore()
	backups := Store[later]{Driver: releases.Driver, Kind: KindBackup}
	l, err := backups.Acquire(t.Context(), &Head[later]{Key: web()}, Claim{Term: term})
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Release(t.Context())) }()
	hold(t, releases)

	backup, err := backups.Head(t.Context(), web())
	require.NoError(t, err)
	assert.Equal(t, 2, backup.Format)
	assert.Equal(t, 1, storedHead(t, releases).Format)
	_, err = Store[Release]{Driver: releases.Driver, Kind: KindBackup}.Head(t.Context(), web())
	assert.ErrorIs(t, err, release.ErrNewerFormat)
}
