package storagetest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

func Example() {
	// In a test, this is storagetest.Run(t, driver).
	err := storagetest.Check(context.Background(), storage.Memory())
	fmt.Println(err)
	// Output: <nil>
}

// broken is a correct driver with some methods replaced.
type broken struct {
	storage.Driver
	get    func(context.Context, storage.Key) (storage.Entry, error)
	put    func(context.Context, storage.Entry) (string, error)
	delete func(context.Context, storage.Key, string) error
	list   func(context.Context, storage.Query) ([]storage.Entry, error)
}

func newBroken() *broken {
	d := storage.Memory()
	return &broken{Driver: d, get: d.Get, put: d.Put, delete: d.Delete, list: d.List}
}

func (b *broken) Get(ctx context.Context, k storage.Key) (storage.Entry, error) { return b.get(ctx, k) }
func (b *broken) Put(ctx context.Context, e storage.Entry) (string, error)      { return b.put(ctx, e) }
func (b *broken) Delete(ctx context.Context, k storage.Key, v string) error {
	return b.delete(ctx, k, v)
}
func (b *broken) List(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
	return b.list(ctx, q)
}

func (b *broken) overwrite(ctx context.Context, e storage.Entry) (string, error) {
	for {
		old, _ := b.Driver.Get(ctx, e.Key)
		e.Version = old.Version
		if version, err := b.Driver.Put(ctx, e); !errors.Is(err, storage.ErrConflict) {
			return version, err
		}
	}
}

func TestBrokenDriversFail(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*broken)
		fails []string
	}{
		"ignores versions": {
			func(b *broken) { b.put = b.overwrite },
			[]string{"create", "replace", "races", "linearizability"},
		},
		"deletes any version": {func(b *broken) {
			b.delete = func(ctx context.Context, k storage.Key, _ string) error { return b.Driver.Delete(ctx, k, "") }
		}, []string{"delete", "versions"}},
		"keeps the version of unchanged data": {func(b *broken) {
			b.put = func(ctx context.Context, e storage.Entry) (string, error) {
				if old, err := b.Get(ctx, e.Key); err == nil && old.Version == e.Version && string(old.Data) == string(e.Data) {
					return old.Version, nil
				}
				return b.Driver.Put(ctx, e)
			}
		}, []string{"versions", "races"}},
		"lists one page": {func(b *broken) {
			b.list = func(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
				all, err := b.Driver.List(ctx, q)
				return all[:min(len(all), 1000)], err
			}
		}, []string{"paging"}},
		"lists every namespace": {func(b *broken) {
			b.list = func(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
				q.Namespace = ""
				return b.Driver.List(ctx, q)
			}
		}, []string{"list"}},
		"folds case": {func(b *broken) {
			b.get = func(ctx context.Context, k storage.Key) (storage.Entry, error) {
				k.Name = strings.ToLower(k.Name)
				return b.Driver.Get(ctx, k)
			}
		}, []string{"keys"}},
		"leaves no room for encryption": {func(b *broken) {
			b.put = func(ctx context.Context, e storage.Entry) (string, error) {
				e.Data = e.Data[:min(len(e.Data), storage.MaxEntrySize)]
				return b.Driver.Put(ctx, e)
			}
		}, []string{"sizes"}},
		"ignores cancellation": {func(b *broken) {
			b.put = func(ctx context.Context, e storage.Entry) (string, error) {
				return b.Driver.Put(context.WithoutCancel(ctx), e)
			}
		}, []string{"cancellation"}},
		"calls a bad key absent": {func(b *broken) {
			b.get = func(ctx context.Context, k storage.Key) (storage.Entry, error) {
				if k.Validate() != nil {
					return storage.Entry{}, storage.ErrNotFound
				}
				return b.Driver.Get(ctx, k)
			}
		}, []string{"invalid-keys"}},
		"reads from a cache": {func(b *broken) {
			var cache sync.Map
			b.get = func(ctx context.Context, k storage.Key) (storage.Entry, error) {
				if e, ok := cache.Load(k); ok {
					return e.(storage.Entry), nil
				}
				e, err := b.Driver.Get(ctx, k)
				if err == nil {
					cache.Store(k, e)
				}
				return e, err
			}
		}, []string{"aliasing", "linearizability"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroken()
			c.spoil(b)
			err := storagetest.Check(t.Context(), b)
			require.Error(t, err)
			for _, part := range c.fails {
				assert.Regexp(t, "(?m)^"+part+": ", err.Error())
			}
		})
	}
}

func TestChecksLeaveNothingBehind(t *testing.T) {
	b := newBroken()
	var keys sync.Map
	b.put = func(ctx context.Context, e storage.Entry) (string, error) {
		version, err := b.Driver.Put(ctx, e)
		if err == nil {
			keys.Store(e.Key, nil)
		}
		return version, err
	}
	storagetest.Run(t, b)
	count := 0
	for key := range keys.Range {
		_, err := b.Get(t.Context(), key.(storage.Key))
		require.ErrorIs(t, err, storage.ErrNotFound)
		count++
	}
	assert.Greater(t, count, 1000)
}

func TestBadOptions(t *testing.T) {
	for _, opt := range []storagetest.Option{storagetest.WithNamespaces("a", "a"), storagetest.WithListSize(-1)} {
		assert.ErrorContains(t, storagetest.Check(t.Context(), storage.Memory(), opt), "the checks need")
	}
}

func TestDriversThatMistakeDamageFail(t *testing.T) {
	for want, c := range map[string]struct {
		failure error
		version string
	}{
		`want the error "the record is damaged", got: entry not found`: {storage.ErrNotFound, "1"},
		`want the error "the record is damaged", got: cut short`:       {errors.New("cut short"), "1"},
		"gave no version":               {storage.ErrDamaged, ""},
		"List leaves out a sound entry": {storage.ErrDamaged, "1"},
	} {
		b := newBroken()
		var damaged storage.Key
		b.get = func(ctx context.Context, key storage.Key) (storage.Entry, error) {
			if key == damaged && key.Name != "" {
				return storage.Entry{Version: c.version}, c.failure
			}
			return b.Driver.Get(ctx, key)
		}
		b.list = func(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
			if damaged.Name != "" {
				return nil, c.failure
			}
			return b.Driver.List(ctx, q)
		}
		assert.ErrorContains(t, storagetest.Check(t.Context(), b, storagetest.WithListSize(1), storagetest.WithDamage(func(_ context.Context, key storage.Key) error {
			damaged = key
			return nil
		})), want)
	}
}
