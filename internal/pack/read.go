package pack

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/pkg/errors"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// Pieces are fetched a window at a time, with each pack read once for it: files that an earlier backup had in another
// order would otherwise cost a pack each.
const (
	windowSize   = 8 << 20
	windowPieces = 1 << 15
	packsAtOnce  = 8
)

type window struct {
	pieces []data.Piece
	// packed has their frames, in order.
	packed []byte
}

func (w *window) fetch(ctx context.Context, packs record.Packs, size int) error {
	type span struct{ from, to, length uint32 }
	wanted, at := map[record.PackID][]span{}, uint32(0)
	for _, p := range w.pieces {
		wanted[p.Pack], at = append(wanted[p.Pack], span{p.Offset, at, p.Length}), at+p.Length
	}
	w.packed = make([]byte, size)
	g, ctx := parallel.WithContext(ctx)
	g.SetLimit(packsAtOnce)
	for id, spans := range wanted {
		g.Go(func() error {
			contents, err := packs.Get(ctx, id)
			if err != nil {
				return err
			}
			for _, s := range spans {
				if int(s.from+s.length) > len(contents) {
					return errors.Wrapf(release.ErrDamaged, "pack %s is too short", id)
				}
				copy(w.packed[s.to:], contents[s.from:s.from+s.length])
			}
			return nil
		})
	}
	return g.Wait()
}

// fetchAll sends the windows of a volume, and stays one ahead of their reader.
func fetchAll(ctx context.Context, from data.Source, windows chan<- window) error {
	var next window
	size := 0
	send := func() error {
		if err := next.fetch(ctx, from.Packs(), size); err != nil {
			return err
		}
		select {
		case windows <- next:
			next, size = window{}, 0
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err := from.EachPiece(ctx, func(p data.Piece) error {
		if next.pieces, size = append(next.pieces, p), size+int(p.Length); size < windowSize && len(next.pieces) < windowPieces {
			return nil
		}
		return send()
	})
	if err == nil && size > 0 {
		err = send()
	}
	if err == nil {
		close(windows)
	}
	return err
}

// joiner puts files together from their pieces.
type joiner struct {
	windows <-chan window
	window
	decoder *zstd.Decoder
	plain   []byte
}

// next returns a piece's bytes, which are valid until the next call, or none after the last.
func (j *joiner) next(ctx context.Context) (_ []byte, err error) {
	if len(j.pieces) == 0 {
		select {
		case j.window = <-j.windows:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if len(j.pieces) == 0 {
			return nil, nil
		}
	}
	p := j.pieces[0]
	j.plain, err = j.decoder.DecodeAll(j.packed[:p.Length], j.plain[:0])
	if j.pieces, j.packed = j.pieces[1:], j.packed[p.Length:]; err != nil || sha256.Sum256(j.plain) != p.Sum {
		return nil, errors.Wrapf(release.ErrDamaged, "a piece in pack %s fails its checksum", p.Pack)
	}
	return j.plain, nil
}

// Join writes a volume as a tar stream, checks every piece on the way, and calls progress with the bytes so far.
// visit may change an entry's mode before it is written.
func Join(ctx context.Context, from data.Source, to io.Writer, visit func(*tar.Header), progress func(int64)) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*data.MaxPiece))
	if err != nil {
		return errors.WithStack(err)
	}
	defer decoder.Close()
	windows := make(chan window)
	g, ctx := parallel.WithContext(ctx)
	g.Go(func() error { return fetchAll(ctx, from, windows) })
	g.Go(func() error {
		j, out, done := &joiner{windows: windows, decoder: decoder}, tar.NewWriter(to), int64(0)
		mismatch := errors.Wrap(release.ErrDamaged, "its pieces do not match its listing")
		if err := Each(ctx, from, func(h *tar.Header) error {
			visit(h)
			err := out.WriteHeader(h)
			for left := h.Size; left > 0 && err == nil; progress(done) {
				var plain []byte
				if plain, err = j.next(ctx); err != nil {
					return err
				} else if len(plain) == 0 || int64(len(plain)) > left {
					return mismatch
				}
				_, err = out.Write(plain)
				left, done = left-int64(len(plain)), done+int64(len(plain))
			}
			return err
		}); err != nil {
			return err
		}
		if plain, err := j.next(ctx); err != nil {
			return err
		} else if len(plain) > 0 {
			return mismatch
		}
		return out.Close()
	})
	return g.Wait()
}
