package storagetest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/storage"
)

const parallelism = 8

// subject is a driver during one check. Its methods make a call and return an error unless the outcome is right.
type subject struct {
	options
	driver storage.Driver
	bucket string

	mu      sync.Mutex
	written map[storage.Key]bool
}

func (s *subject) key(name string) storage.Key {
	return storage.Key{Namespace: s.namespace, Bucket: s.bucket, Name: name}
}

// put is the driver's Put, and notes the key for clean.
func (s *subject) put(ctx context.Context, e storage.Entry) (string, error) {
	s.mu.Lock()
	s.written[e.Key] = true
	s.mu.Unlock()
	return s.driver.Put(ctx, e)
}

func (s *subject) clean(ctx context.Context) error {
	return each(slices.Collect(maps.Keys(s.written)), func(key storage.Key) error {
		if err := s.driver.Delete(ctx, key, ""); !errors.Is(err, storage.ErrNotFound) {
			return errors.Wrapf(err, "clean up %.100s", key)
		}
		return nil
	})
}

// write stores data over version, and returns the entry as it must now be.
func (s *subject) write(ctx context.Context, key storage.Key, data, version string) (storage.Entry, error) {
	next, err := s.put(ctx, storage.Entry{Key: key, Data: []byte(data), Version: version})
	if err == nil && next == "" {
		err = errors.New("it returned no version")
	}
	return storage.Entry{Key: key, Data: []byte(data), Version: next}, errors.Wrapf(err, "Put %.100s", key)
}

func (s *subject) refuses(ctx context.Context, what string, key storage.Key, version string) error {
	_, err := s.put(ctx, storage.Entry{Key: key, Data: []byte("refused"), Version: version})
	return fails(what, err, storage.ErrConflict)
}

func (s *subject) holds(ctx context.Context, want storage.Entry) error {
	got, err := s.driver.Get(ctx, want.Key)
	if err == nil {
		err = same(got, want)
	}
	return errors.Wrapf(err, "Get %.100s", want.Key)
}

func (s *subject) lacks(ctx context.Context, key storage.Key) error {
	_, err := s.driver.Get(ctx, key)
	return fails("Get of an absent entry", err, storage.ErrNotFound)
}

// lists checks a query both with and without KeysOnly.
func (s *subject) lists(ctx context.Context, namespace, bucket string, want ...storage.Entry) error {
	for _, keysOnly := range []bool{false, true} {
		got, err := s.driver.List(ctx, storage.Query{Namespace: namespace, Bucket: bucket, KeysOnly: keysOnly})
		if err == nil {
			err = sameSet(got, want, keysOnly)
		}
		if err != nil {
			return errors.Wrapf(err, "List of bucket %.100q in namespace %q with KeysOnly %t", bucket, namespace, keysOnly)
		}
	}
	return nil
}

func sameSet(got, want []storage.Entry, keysOnly bool) error {
	if len(got) != len(want) {
		return errors.Errorf("got %d entries, want %d", len(got), len(want))
	}
	byKey := map[storage.Key]storage.Entry{}
	for _, e := range got {
		byKey[e.Key] = e
	}
	for _, w := range want {
		e, ok := byKey[w.Key]
		if !ok {
			return errors.Errorf("%.100s is missing", w.Key)
		}
		if err := same(e, w); err != nil && !keysOnly {
			return err
		}
	}
	return nil
}

func same(got, want storage.Entry) error {
	switch {
	case got.Key != want.Key:
		return errors.Errorf("got key %.100s, want %.100s", got.Key, want.Key)
	case !bytes.Equal(got.Data, want.Data):
		return errors.Errorf("got %d bytes %.20q, want %d bytes %.20q", len(got.Data), got.Data, len(want.Data), want.Data)
	case got.Version != want.Version:
		return errors.Errorf("got version %q, want %q", got.Version, want.Version)
	}
	return nil
}

// fails returns nil if err is want and no other outcome.
func fails(what string, err, want error) error {
	if err == nil {
		return errors.Errorf("%s succeeded, want the error %q", what, want)
	}
	if !errors.Is(err, want) {
		return errors.Wrapf(err, "%s: want the error %q, got", what, want)
	}
	for _, other := range []error{storage.ErrNotFound, storage.ErrConflict} {
		if !errors.Is(want, other) && errors.Is(err, other) {
			return errors.Wrapf(err, "%s: the error must not also be %q", what, other)
		}
	}
	return nil
}

// first returns the first failure of a series of steps. Go evaluates the arguments in order.
func first(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func each[T any](items []T, f func(T) error) error {
	var group parallel.Group
	group.SetLimit(parallelism)
	for _, item := range items {
		group.Go(func() error { return f(item) })
	}
	return group.Wait()
}
