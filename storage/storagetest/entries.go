package storagetest

import (
	"context"
	"math/rand/v2"
	"strconv"

	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// encryptionRoom is what a cipher and storage.Encrypted may add to an entry.
const encryptionRoom = 4<<10 + 64

// madeUpVersions are versions that no write returned. Some mean "any" to one store or another.
func madeUpVersions() []string {
	return []string{"0", "*", "/", "x/0", "no such version", "'\"\r\n\x00\xff"}
}

func checkCreate(ctx context.Context, s *subject) error {
	key := s.key("entry")
	if err := s.lacks(ctx, key); err != nil {
		return err
	}
	e, err := s.write(ctx, key, "one", "")
	return first(err, s.holds(ctx, e), s.refuses(ctx, "a second create", key, ""), s.holds(ctx, e))
}

func checkReplace(ctx context.Context, s *subject) error {
	key, absent := s.key("entry"), s.key("absent")
	old, errCreate := s.write(ctx, key, "a longer value", "")
	e, err := s.write(ctx, key, "short", old.Version)
	if err := first(errCreate, err, s.holds(ctx, e)); err != nil {
		return err
	}
	for _, version := range append([]string{old.Version}, madeUpVersions()...) {
		if err := s.refuses(ctx, "a replace of the wrong version "+strconv.Quote(version), key, version); err != nil {
			return err
		}
	}
	return first(s.holds(ctx, e), s.refuses(ctx, "a replace of an absent entry", absent, e.Version), s.lacks(ctx, absent))
}

func checkDelete(ctx context.Context, s *subject) error {
	key := s.key("entry")
	old, errCreate := s.write(ctx, key, "one", "")
	e, err := s.write(ctx, key, "two", old.Version)
	if err := first(errCreate, err); err != nil {
		return err
	}
	wrong := append([]string{old.Version}, madeUpVersions()...)
	for _, version := range wrong {
		what := "Delete of the wrong version " + strconv.Quote(version)
		if err := fails(what, s.driver.Delete(ctx, key, version), storage.ErrConflict); err != nil {
			return err
		}
	}
	if err := first(
		s.holds(ctx, e),
		errors.Wrap(s.driver.Delete(ctx, key, e.Version), "Delete of the current version"),
		s.refuses(ctx, "a replace of a deleted entry", key, e.Version),
		s.lacks(ctx, key),
	); err != nil {
		return err
	}
	for _, version := range append(wrong, e.Version, "") {
		what := "Delete of an absent entry at version " + strconv.Quote(version)
		if err := fails(what, s.driver.Delete(ctx, key, version), storage.ErrNotFound); err != nil {
			return err
		}
	}
	_, err = s.write(ctx, key, "three", "")
	return first(err, errors.Wrap(s.driver.Delete(ctx, key, ""), "Delete of any version"),
		s.lacks(ctx, key), s.lists(ctx, s.namespace, s.bucket))
}

// checkVersions always writes the same data, which catches versions made from the content.
func checkVersions(ctx context.Context, s *subject) error {
	key, seen := s.key("entry"), map[string]bool{}
	var previousLife []string
	for range 3 {
		var life []string
		version := ""
		for range 3 {
			e, err := s.write(ctx, key, "same", version)
			if err != nil {
				return err
			}
			if version = e.Version; seen[version] {
				return errors.Errorf("the key was given version %q twice", version)
			}
			seen[version], life = true, append(life, version)
		}
		for _, stale := range previousLife {
			if err := first(
				s.refuses(ctx, "a replace with a version of the deleted entry", key, stale),
				fails("Delete with a version of the deleted entry", s.driver.Delete(ctx, key, stale), storage.ErrConflict),
			); err != nil {
				return err
			}
		}
		if err := s.driver.Delete(ctx, key, version); err != nil {
			return errors.Wrap(err, "Delete")
		}
		previousLife = life
	}
	return nil
}

func checkSizes(ctx context.Context, s *subject) error {
	random := rand.NewChaCha8([32]byte{})
	version, errNil := s.put(ctx, storage.Entry{Key: s.key("entry")})
	if err := first(errors.Wrap(errNil, "Put of nil data"), s.holds(ctx, storage.Entry{Key: s.key("entry"), Version: version})); err != nil {
		return err
	}
	for _, size := range []int{1, 64 << 10, storage.MaxEntrySize + encryptionRoom, 0} {
		data := make([]byte, size)
		_, _ = random.Read(data) // it cannot fail
		e, err := s.write(ctx, s.key("entry"), string(data), version)
		if err := first(err, s.holds(ctx, e), s.lists(ctx, s.namespace, s.bucket, e)); err != nil {
			return errors.Wrapf(err, "with %d bytes", size)
		}
		version = e.Version
	}
	return nil
}

func checkAliasing(ctx context.Context, s *subject) error {
	const text = "original"
	key, data := s.key("entry"), []byte(text)
	version, err := s.put(ctx, storage.Entry{Key: key, Data: data})
	if err != nil {
		return errors.Wrap(err, "Put")
	}
	if string(data) != text {
		return errors.New("the caller's slice was changed by Put")
	}
	survives := func(whose string, slice []byte) error {
		clear(slice)
		err := s.holds(ctx, storage.Entry{Key: key, Data: []byte(text), Version: version})
		return errors.Wrapf(err, "after the caller changed the slice of %s", whose)
	}
	if err := survives("Put", data); err != nil {
		return err
	}
	got, err := s.driver.Get(ctx, key)
	if err := first(err, survives("Get", got.Data)); err != nil {
		return err
	}
	listed, err := s.driver.List(ctx, storage.Query{Bucket: s.bucket})
	for _, e := range listed {
		err = first(err, survives("List", e.Data))
	}
	return err
}

func checkCancellation(ctx context.Context, s *subject) error {
	e, err := s.write(ctx, s.key("entry"), "one", "")
	if err != nil {
		return err
	}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, errGet := s.driver.Get(cancelled, e.Key)
	_, errList := s.driver.List(cancelled, storage.Query{Bucket: s.bucket})
	_, errCreate := s.put(cancelled, storage.Entry{Key: s.key("new")})
	_, errReplace := s.put(cancelled, storage.Entry{Key: e.Key, Version: e.Version})
	return errors.Wrap(first(
		fails("Get", errGet, context.Canceled),
		fails("List", errList, context.Canceled),
		fails("a create", errCreate, context.Canceled),
		fails("a replace", errReplace, context.Canceled),
		fails("Delete", s.driver.Delete(cancelled, e.Key, ""), context.Canceled),
		s.lists(ctx, s.namespace, s.bucket, e),
	), "with a cancelled context")
}
