package record

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/pkg/errors"

	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// MaxPack bounds a pack's contents. The rest of its entry is their checksum.
const MaxPack = storage.MaxEntrySize - sha256.Size

// PackID names a pack. It is random, and so is never used twice.
type PackID [12]byte

func (id PackID) String() string { return hex.EncodeToString(id[:]) }

// Packs are the immutable entries that hold the data of volumes. All backups of a namespace share them.
type Packs struct {
	Driver    storage.Driver
	Namespace string
}

func (p Packs) key(id PackID) storage.Key {
	return storage.Key{Namespace: p.Namespace, Bucket: "packs", Name: id.String()}
}

func packSum(id PackID, contents []byte) []byte {
	sum := sha256.New()
	sum.Write(id[:])
	sum.Write(contents)
	return sum.Sum(nil)
}

// Put stores a new pack. It may append to contents.
func (p Packs) Put(ctx context.Context, id PackID, contents []byte) error {
	e := storage.Entry{Key: p.key(id), Data: append(contents, packSum(id, contents)...)}
	_, err := persist(ctx, func() (string, error) { return p.Driver.Put(ctx, e) })
	if errors.Is(err, storage.ErrConflict) {
		return nil // nobody else uses this name, so an earlier try landed and its reply was lost
	}
	return errors.Wrapf(err, "storing pack %s", id)
}

// Get returns a pack's contents. One that is missing or fails its checksum gives release.ErrDamaged.
func (p Packs) Get(ctx context.Context, id PackID) ([]byte, error) {
	e, err := persist(ctx, func() (storage.Entry, error) { return p.Driver.Get(ctx, p.key(id)) })
	end := len(e.Data) - sha256.Size
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return nil, errors.Wrapf(release.ErrDamaged, "pack %s is missing", id)
	case err != nil:
		return nil, errors.Wrapf(err, "reading pack %s", id)
	case end < 0 || !bytes.Equal(e.Data[end:], packSum(id, e.Data[:end])):
		return nil, errors.Wrapf(release.ErrDamaged, "pack %s fails its checksum", id)
	}
	return e.Data[:end], nil
}

// List returns the packs that are stored.
func (p Packs) List(ctx context.Context) (map[PackID]bool, error) {
	entries, err := Store[State]{Driver: p.Driver}.list(ctx, storage.Query{Namespace: p.Namespace, Bucket: p.key(PackID{}).Bucket, KeysOnly: true})
	ids := map[PackID]bool{}
	for _, e := range entries {
		if id, err := hex.DecodeString(e.Key.Name); err == nil && len(id) == len(PackID{}) {
			ids[PackID(id)] = true
		}
	}
	return ids, errors.Wrap(err, "listing packs")
}

// Delete removes a pack, which may be absent.
func (p Packs) Delete(ctx context.Context, id PackID) error {
	if err := (Store[State]{Driver: p.Driver}).delete(ctx, p.key(id), ""); !errors.Is(err, storage.ErrNotFound) {
		return errors.Wrapf(err, "deleting pack %s", id)
	}
	return nil
}

// Pin keeps everybody from deleting the packs of the record's namespace for as long as the lock is held.
func (l *Lock[S]) Pin(ctx context.Context) error {
	return errors.Wrapf(l.swap(ctx, func(h *Head[S]) { h.Lock.Pins = true }), "locking %s %s", l.store.Kind, l.key)
}
