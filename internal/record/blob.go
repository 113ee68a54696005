package record

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"sync"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// chunkWindow is how many chunks are in flight, and so in memory, at once.
const chunkWindow = 4

// Blob is a gzip stream cut into chunks.
type Blob struct {
	// Size is the length before compression.
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk names one entry and the checksum of its data.
type Chunk struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// Write stores what fill writes as a new blob. The blob is collected unless a saved state refers to it.
func (l *Lock[S]) Write(ctx context.Context, fill func(io.Writer) error) (Blob, error) {
	var blob Blob
	puts, ctx := parallel.WithContext(ctx)
	puts.SetLimit(chunkWindow)
	defer func() { _ = puts.Wait() }() // for when fill panics
	cutter := &cutter{emit: func(data []byte) error {
		name := l.nextChunk()
		blob.Chunks = append(blob.Chunks, Chunk{Name: name, SHA256: checksum(data)})
		puts.Go(func() error { return l.putChunk(ctx, name, data) })
		return context.Cause(ctx)
	}}
	zip, _ := gzip.NewWriterLevel(cutter, gzip.BestSpeed) // fails only on a bad level
	counted := &counter{w: zip}
	buffered := bufio.NewWriterSize(counted, 64<<10)
	err := fill(buffered)
	for _, finish := range []func() error{buffered.Flush, zip.Close, cutter.flush} {
		if err == nil {
			err = finish()
		}
	}
	if putErr := puts.Wait(); putErr != nil {
		err = putErr
	}
	blob.Size = counted.n
	return blob, errors.Wrapf(err, "storing %s %s", l.store.Kind, l.key)
}

func (l *Lock[S]) putChunk(ctx context.Context, name string, data []byte) error {
	_, err := persist(ctx, func() (string, error) {
		return Fenced(ctx, l, func(ctx context.Context) (string, error) {
			return l.store.Driver.Put(ctx, storage.Entry{Key: l.store.chunkKey(l.key, name), Data: data})
		})
	})
	if errors.Is(err, storage.ErrConflict) {
		return nil // nobody else uses this name, so an earlier try landed and its reply was lost
	}
	return err
}

type cutter struct {
	buf  []byte
	emit func([]byte) error
}

func (c *cutter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), storage.MaxEntrySize-len(c.buf))
		c.buf, rest = append(c.buf, rest[:n]...), rest[n:]
		if len(c.buf) == storage.MaxEntrySize {
			if err := c.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (c *cutter) flush() error {
	if len(c.buf) == 0 {
		return nil
	}
	data := c.buf
	c.buf = nil
	return c.emit(data)
}

type counter struct {
	w io.Writer
	n int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.n += int64(len(p))
	return c.w.Write(p)
}

// Open returns a reader of the blob's contents, which fetches chunks as it needs them. A chunk that is missing
// or fails its checksum, and contents of another size than recorded, give release.ErrDamaged.
func (s Store[S]) Open(ctx context.Context, key release.Key, blob Blob) io.Reader {
	return &blobReader{chunks: s.chunkReader(ctx, key, blob), left: blob.Size}
}

// Check reads a blob's chunks without unpacking them, and gives release.ErrDamaged as Open would.
func (s Store[S]) Check(ctx context.Context, key release.Key, blob Blob) error {
	_, err := io.Copy(io.Discard, s.chunkReader(ctx, key, blob))
	return err
}

// Together returns a store for reading several blobs of one record. If that is small, they cost one request in all.
func (s Store[S]) Together(ctx context.Context, head *Head[S]) Store[S] {
	if where := s.chunkKey(head.Key, ""); small(head.State) {
		s.together = sync.OnceValue(func() map[string][]byte {
			entries, _ := s.list(ctx, storage.Query{Namespace: where.Namespace, Bucket: where.Bucket}) // what is left out is asked for by name
			chunks := map[string][]byte{}
			for _, e := range entries {
				chunks[e.Key.Name] = e.Data
			}
			return chunks
		})
	}
	return s
}

func small(state State) bool {
	const limit = 512 << 10
	var size int64
	for _, blob := range state.Blobs() {
		size += blob.Size
	}
	return size <= limit
}

func (s Store[S]) chunkReader(ctx context.Context, key release.Key, blob Blob) *chunkReader {
	return &chunkReader{left: blob.Chunks, fetch: func(batch []Chunk) ([][]byte, error) { return s.fetch(ctx, key, batch) }}
}

func (s Store[S]) fetch(ctx context.Context, key release.Key, chunks []Chunk) ([][]byte, error) {
	data := make([][]byte, len(chunks))
	g, ctx := parallel.WithContext(ctx)
	for i, c := range chunks {
		if s.together != nil {
			if data[i] = s.together()[c.Name]; checksum(data[i]) == c.SHA256 {
				continue
			}
		}
		g.Go(func() error {
			e, err := persist(ctx, func() (storage.Entry, error) { return s.Driver.Get(ctx, s.chunkKey(key, c.Name)) })
			switch {
			case errors.Is(err, storage.ErrNotFound):
				return errors.Wrapf(release.ErrDamaged, "chunk %s is missing", c.Name)
			case err != nil:
				return errors.Wrapf(err, "reading chunk %s", c.Name)
			case checksum(e.Data) != c.SHA256:
				return errors.Wrapf(release.ErrDamaged, "chunk %s fails its checksum", c.Name)
			}
			data[i] = e.Data
			return nil
		})
	}
	return data, g.Wait()
}

type chunkReader struct {
	left  []Chunk
	fetch func([]Chunk) ([][]byte, error)
	batch bytes.Reader
	err   error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if r.batch.Len() == 0 && len(r.left) > 0 && r.err == nil {
		n := min(len(r.left), chunkWindow)
		var data [][]byte
		data, r.err = r.fetch(r.left[:n])
		r.left = r.left[n:]
		r.batch.Reset(bytes.Join(data, nil))
	}
	if r.err != nil {
		return 0, r.err
	}
	return r.batch.Read(p)
}

type blobReader struct {
	chunks *chunkReader
	zip    *gzip.Reader
	left   int64
}

func (r *blobReader) Read(p []byte) (n int, err error) {
	if r.zip == nil {
		r.zip, err = gzip.NewReader(r.chunks)
	}
	if err == nil {
		n, err = r.zip.Read(p)
		r.left -= int64(n)
	}
	switch {
	case r.chunks.err != nil:
		return 0, r.chunks.err
	case r.left < 0 || (errors.Is(err, io.EOF) && r.left > 0):
		return 0, errors.Wrap(release.ErrDamaged, "the contents are not of the recorded size")
	case err != nil && !errors.Is(err, io.EOF):
		return 0, errors.Wrap(release.ErrDamaged, err.Error())
	}
	return n, err
}
