package storagetest

import (
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// WithDamage adds a check of how the driver reports a damaged entry. damage spoils the entry's stored form behind
// the driver's back, for instance by cutting its file short. The option may be repeated, with other kinds of damage.
func WithDamage(damage func(context.Context, storage.Key) error) Option {
	return func(o *options) { o.damages = append(o.damages, damage) }
}

func checkDamage(ctx context.Context, s *subject) error {
	sound, err := s.write(ctx, s.key("sound"), "sound", "")
	if err != nil {
		return err
	}
	key := s.key("damaged")
	mends := []func(version string) error{
		func(version string) error {
			e, err := s.write(ctx, key, "mended", version)
			return first(err, s.holds(ctx, e), s.driver.Delete(ctx, key, ""))
		},
		func(version string) error { return s.driver.Delete(ctx, key, version) },
		func(string) error { return s.driver.Delete(ctx, key, "") },
	}
	for i, damage := range s.damages {
		for _, mend := range mends {
			version, err := s.spoil(ctx, key, damage)
			if err == nil {
				err = first(
					s.refuses(ctx, "Put that creates a damaged entry", key, ""), s.listsDespite(ctx, sound, key),
					errors.Wrap(mend(version), "replacing or deleting the entry"), s.lacks(ctx, key))
			}
			if err != nil {
				return errors.Wrapf(err, "damage %d", i+1)
			}
		}
	}
	return nil
}

// spoil makes a damaged entry, and returns its version. A driver that cannot tell damage may return other data,
// which davit's own checksums catch.
func (s *subject) spoil(ctx context.Context, key storage.Key, damage func(context.Context, storage.Key) error) (string, error) {
	whole, err := s.write(ctx, key, "the data of an entry that will be damaged", "")
	if err = first(err, damage(ctx, key)); err != nil {
		return "", err
	}
	got, err := s.driver.Get(ctx, key)
	if err != nil || slices.Equal(got.Data, whole.Data) {
		err = fails("Get of a damaged entry", err, storage.ErrDamaged)
	}
	if err == nil && got.Version == "" {
		err = errors.New("Get of a damaged entry gave no version to replace it by")
	}
	return got.Version, err
}

func (s *subject) listsDespite(ctx context.Context, sound storage.Entry, damaged storage.Key) error {
	has := func(entries []storage.Entry, key storage.Key) bool {
		return slices.ContainsFunc(entries, func(e storage.Entry) bool { return e.Key == key })
	}
	q := storage.Query{Namespace: s.namespace, Bucket: s.bucket}
	entries, err := s.driver.List(ctx, q)
	if !has(entries, sound.Key) {
		return errors.Errorf("List leaves out a sound entry beside a damaged one, with the error: %v", err)
	}
	if err != nil || !has(entries, damaged) {
		if err := fails("List that leaves out a damaged entry", err, storage.ErrDamaged); err != nil {
			return err
		}
	}
	q.KeysOnly = true
	if entries, err = s.driver.List(ctx, q); err != nil || !has(entries, sound.Key) || !has(entries, damaged) {
		return errors.Errorf("List with KeysOnly must give a damaged entry like any other, and gave %d of 2 with the error: %v", len(entries), err)
	}
	return nil
}
