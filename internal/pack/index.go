package pack

import (
	"context"
	"sync"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/oldkey"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// key is as much of a piece's checksum as it takes to tell it from all others.
type key [16]byte

// place is where a piece lies. Its pack is a position among the writer's.
type place struct{ pack, offset, length uint32 }

// known is a pack that a writer may refer to.
type known struct {
	id record.PackID
	// used counts its bytes that backups refer to. It is zero for one of the writer's own, which needs no check.
	used int64

	check  sync.Once
	usable bool
	err    error
}

// learn indexes the pieces of the volumes that are stored already. One that cannot be read is only not shared with.
func (w *Writer) learn(ctx context.Context) error {
	positions := map[record.PackID]uint32{}
	for _, peer := range w.sink.Peers {
		var failure error
		err := peer.EachPiece(ctx, func(p data.Piece) error {
			position, has := positions[p.Pack]
			if !has {
				position, positions[p.Pack] = uint32(len(w.packs)), uint32(len(w.packs))
				w.packs = append(w.packs, &known{id: p.Pack, used: 1})
			}
			if _, has, failure = w.index.get(key(p.Sum[:])); !has && failure == nil {
				w.packs[position].used += int64(p.Length)
				failure = w.index.set(key(p.Sum[:]), place{position, p.Offset, p.Length})
			}
			return failure
		})
		if failure != nil || (err != nil && !unreadable(err)) {
			return errors.WithMessagef(err, "reading what backup %s holds", peer.Backup)
		}
	}
	return nil
}

func unreadable(err error) bool {
	return errors.Is(err, release.ErrDamaged) || errors.Is(err, storage.ErrDecrypt)
}

// mayShare reads a pack before the first piece in it is relied on, so that a new backup never inherits damage. It also
// passes over a pack that is less than half in use or needs an older key, which then goes with the last of the older backups.
func (w *Writer) mayShare(ctx context.Context, k *known) (bool, error) {
	if k.used == 0 {
		return true, nil
	}
	k.check.Do(func() {
		ctx, retiring := oldkey.Watch(ctx)
		contents, err := w.sink.Packs.Get(ctx, k.id)
		if k.usable = err == nil && !retiring.Load() && 2*k.used >= int64(len(contents)); !unreadable(err) {
			k.err = err
		}
	})
	return k.usable, k.err
}
