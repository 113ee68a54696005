package pack

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pkg/errors"
	"github.com/restic/chunker"

	"github.com/davit/davit/internal/data"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/storage"
)

const (
	// Pieces come to 128 KiB on average. With other values no byte would be misread, but nothing shared with older backups.
	polynomial  = chunker.Pol(0x3DA3358B4DC173)
	minPiece    = 64 << 10
	averageBits = 16

	// A stream is worked on in batches of about batchSize, or of mostPieces small ones, so many at once.
	batchSize     = 512 << 10
	mostPieces    = 1024
	batchesAtOnce = 8
)

// Writer stores the volumes of one backup. It is safe for concurrent use.
type Writer struct {
	sink    data.Sink
	encoder *zstd.Encoder

	mu    sync.Mutex
	index table
	packs []*known
	// open is the contents of the last of packs, unless it is nil.
	open []byte
	// lost is why a pack could not be stored. Any volume may have had a piece in it.
	lost error
}

// NewWriter reads which pieces are stored already. The caller must call Close.
func NewWriter(ctx context.Context, sink data.Sink) (*Writer, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 4)), zstd.WithWindowSize(data.MaxPiece),
		zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true)) // the last for hex and base64, in which nothing repeats
	if err != nil {
		return nil, errors.WithStack(err)
	}
	w := &Writer{sink: sink, encoder: encoder}
	if err := w.learn(ctx); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close frees the index.
func (w *Writer) Close() { w.index.close() }

// Flush stores the last pack. No volume is whole unless it succeeds.
func (w *Writer) Flush(ctx context.Context) error {
	if w.open == nil || w.lost != nil {
		return w.lost
	}
	contents := w.open
	w.open = nil
	return w.put(ctx, w.packs[len(w.packs)-1].id, contents)
}

// Add stores a tar stream, up to its end mark, and calls progress with the bytes so far. It refuses files of more than limit in all.
func (w *Writer) Add(ctx context.Context, v data.Summary, stream io.Reader, limit int64, progress func(int64)) (out data.Volume, err error) {
	var failure error // as it is before the record has added its words
	c := &cutter{Writer: w, limit: limit, progress: progress}
	out.Listing, err = w.sink.Blob(ctx, func(listing io.Writer) (err error) {
		out.Pieces, err = w.sink.Blob(ctx, func(pieces io.Writer) error {
			c.listing, c.pieces = listing, pieces
			failure = c.run(ctx, tar.NewReader(stream))
			return failure
		})
		return err
	})
	v.Size, v.Files = c.size, c.files
	if out.Summary = v; errors.Is(failure, context.Canceled) {
		return out, err
	}
	return out, cmp.Or(failure, err)
}

// batch is some pieces on their way to their packs.
type batch struct {
	plain, packed []byte
	pieces        []data.Piece
	// done is closed once the pieces have their places.
	done chan struct{}
}

// cutter takes one stream apart.
type cutter struct {
	*Writer
	listing, pieces    io.Writer
	progress           func(int64)
	limit, size, files int64

	workers *parallel.Group
	// queue has the batches that are being worked on, oldest first.
	queue   []*batch
	current *batch
	stored  int64
}

func (c *cutter) run(ctx context.Context, in *tar.Reader) (err error) {
	// They finish also if the stream breaks, since the packs that they store may hold pieces of other volumes.
	c.workers, ctx = parallel.WithContext(ctx)
	defer func() { err = cmp.Or(c.workers.Wait(), err) }()
	c.current = &batch{}
	open, buf := folders{}, make([]byte, data.MaxPiece)
	cuts := chunker.New(nil, polynomial, chunker.WithBuffer(buf), chunker.WithBoundaries(minPiece, data.MaxPiece), chunker.WithAverageBits(averageBits))
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) && c.files > 0 {
			break
		} else if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		} else if err == nil {
			h, err = open.admit(h)
		}
		if err != nil {
			return err
		}
		if h.Size > c.limit-c.size {
			return errs.Invalid("%.200q is larger than the stream that holds it", h.Name)
		}
		if lost(h.Name) {
			continue
		}
		c.files, c.size = c.files+1, c.size+h.Size
		if err := tar.NewWriter(c.listing).WriteHeader(h); err != nil {
			return err
		}
		if err := c.cut(ctx, in, h.Size, &cuts.BaseChunker, buf); err != nil {
			return err
		}
	}
	c.submit(ctx)
	for len(c.queue) > 0 && err == nil {
		_, err = c.finishOldest(ctx)
	}
	return err
}

// cut reads one file. It works on a copy of fresh, since each file begins a piece.
func (c *cutter) cut(ctx context.Context, in io.Reader, left int64, fresh *chunker.BaseChunker, buf []byte) error {
	cuts, size := *fresh, 0
	for left > 0 {
		rest := buf[:min(left, int64(len(buf)))]
		if _, err := io.ReadFull(in, rest); err != nil {
			return err
		}
		for len(rest) > 0 {
			n := cuts.NextSplitPoint(rest)
			ends := n >= 0
			if !ends {
				n = len(rest)
			}
			c.current.plain, rest, size, left = append(c.current.plain, rest[:n]...), rest[n:], size+n, left-int64(n)
			if ends || left == 0 {
				if err := c.endPiece(ctx, size); err != nil {
					return err
				}
				size = 0
			}
		}
	}
	return nil
}

func (c *cutter) endPiece(ctx context.Context, size int) (err error) {
	b := c.current
	if b.pieces = append(b.pieces, data.Piece{Size: uint32(size)}); len(b.plain) < batchSize && len(b.pieces) < mostPieces {
		return nil
	}
	if c.submit(ctx); len(c.queue) < batchesAtOnce {
		c.current = &batch{plain: make([]byte, 0, batchSize+data.MaxPiece)}
		return nil
	}
	c.current, err = c.finishOldest(ctx)
	return err
}

func (c *cutter) submit(ctx context.Context) {
	b := c.current
	b.done, c.queue = make(chan struct{}), append(c.queue, b)
	c.workers.Go(func() error {
		rest := b.plain
		for i := range b.pieces {
			p := &b.pieces[i]
			if err := c.store(ctx, p, rest[:p.Size], &b.packed); err != nil {
				return err
			}
			rest = rest[p.Size:]
		}
		close(b.done)
		return nil
	})
}

// finishOldest records a batch's pieces, and returns it empty.
func (c *cutter) finishOldest(ctx context.Context) (*batch, error) {
	b := c.queue[0]
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	c.stored += int64(len(b.plain))
	c.progress(c.stored)
	records := b.plain[:0]
	for _, p := range b.pieces {
		records = p.Append(records)
	}
	_, err := c.pieces.Write(records)
	c.queue, b.plain, b.pieces = c.queue[1:], b.plain[:0], b.pieces[:0]
	return b, cmp.Or(err, context.Cause(ctx))
}

// store gives a piece its checksum and its place, which is a new one only if it has to be.
func (w *Writer) store(ctx context.Context, p *data.Piece, plain []byte, packed *[]byte) error {
	p.Sum = sha256.Sum256(plain)
	if shared, err := w.find(ctx, p); shared || err != nil {
		return err
	}
	*packed = w.encoder.EncodeAll(plain, (*packed)[:0])
	id, full, err := w.place(p, *packed)
	if full == nil || err != nil {
		return err
	}
	return w.put(ctx, id, full)
}

func (w *Writer) find(ctx context.Context, p *data.Piece) (bool, error) {
	w.mu.Lock()
	at, has, err := w.index.get(key(p.Sum[:]))
	packs := w.packs
	w.mu.Unlock()
	if !has || err != nil {
		return false, err
	}
	p.Pack, p.Offset, p.Length = packs[at.pack].id, at.offset, at.length
	return w.mayShare(ctx, packs[at.pack])
}

// place adds a piece to the open pack, and returns the one before if that had no room for it.
func (w *Writer) place(p *data.Piece, packed []byte) (id record.PackID, full []byte, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.open)+len(packed) > record.MaxPack {
		id, full, w.open = w.packs[len(w.packs)-1].id, w.open, nil
	}
	if w.open == nil {
		fresh := &known{}
		_, _ = rand.Read(fresh.id[:]) // it never fails
		w.packs, w.open = append(w.packs, fresh), make([]byte, 0, storage.MaxEntrySize)
	}
	at := place{uint32(len(w.packs) - 1), uint32(len(w.open)), uint32(len(packed))}
	p.Pack, p.Offset, p.Length, w.open = w.packs[at.pack].id, at.offset, at.length, append(w.open, packed...)
	err := w.index.set(key(p.Sum[:]), at)
	w.lost = cmp.Or(w.lost, err)
	return id, full, err
}

func (w *Writer) put(ctx context.Context, id record.PackID, contents []byte) error {
	if w.sink.DryRun {
		return nil
	}
	err := w.sink.Packs.Put(ctx, id, contents)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lost = cmp.Or(w.lost, err)
	return err
}
