package record

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

const (
	gzipMagic = "\x1f\x8b\x08"
	// inventoryMagic begins an inventory, and no revision's contents.
	inventoryMagic = `{"entries":`
	// epochGap keeps a new head's chunks clear of the names that the lost head's last holder may still use.
	epochGap = 1 << 20
)

// LostBlob returns contents that read as damaged. A blob with no chunk would read as a revision that wants no object.
func LostBlob() Blob { return Blob{Chunks: []Chunk{{Name: "lost"}}} }

// Remains is what the chunks of a release hold, apart from its head.
type Remains struct {
	// Contents are those of revisions, in the order in which they were written.
	Contents []Blob
	// Inventory is the last one written, if any.
	Inventory Blob
	// Unreadable names the chunks that are part of none of these.
	Unreadable []string
}

// Recover sorts out the chunks of a release whose head is damaged or gone, and makes head continue their numbering.
func Recover(ctx context.Context, s Store[Release], head *Head[Release]) (remains Remains, err error) {
	names, err := s.chunks(ctx, head.Key)
	if err != nil {
		return remains, errors.Wrapf(err, "listing the chunks of release %s", head.Key)
	}
	// Those of an earlier life of the record are leftovers, and so fewer.
	lives := map[string]int{}
	for _, name := range names {
		c, _ := parseChunk(name)
		if lives[c.id]++; lives[c.id] > lives[head.ID] {
			head.ID = c.id
		}
		head.Epoch = max(head.Epoch, c.epoch+epochGap)
	}
	slices.SortFunc(names, func(a, b string) int {
		x, _ := parseChunk(a)
		y, _ := parseChunk(b)
		return cmp.Or(cmp.Compare(x.epoch, y.epoch), cmp.Compare(x.sequence, y.sequence))
	})
	// A full chunk goes on in the next one that begins no stream. Another blob's may come in between.
	var blobs []Blob
	unfinished := -1
	for _, name := range names {
		e, err := persist(ctx, func() (storage.Entry, error) { return s.Driver.Get(ctx, s.chunkKey(head.Key, name)) })
		if err != nil && !errors.Is(err, storage.ErrDamaged) && !errors.Is(err, storage.ErrNotFound) {
			return remains, errors.Wrapf(err, "reading chunk %s", name)
		}
		if bytes.HasPrefix(e.Data, []byte(encryptedPrefix)) {
			return remains, errors.Wrapf(storage.ErrDecrypt, "release %s is encrypted, and no key was given", head.Key)
		}
		chunk, more := Chunk{Name: name, SHA256: checksum(e.Data)}, len(e.Data) == storage.MaxEntrySize
		switch c, _ := parseChunk(name); {
		case c.id != head.ID:
			remains.Unreadable = append(remains.Unreadable, name)
		case unfinished < 0 || bytes.HasPrefix(e.Data, []byte(gzipMagic)):
			if blobs = append(blobs, Blob{Chunks: []Chunk{chunk}}); more {
				unfinished = len(blobs) - 1
			}
		default:
			if blobs[unfinished].Chunks = append(blobs[unfinished].Chunks, chunk); !more {
				unfinished = -1
			}
		}
	}
	for _, blob := range blobs {
		switch start, err := s.measure(ctx, head.Key, &blob); {
		case errors.Is(err, release.ErrDamaged):
			for _, c := range blob.Chunks {
				remains.Unreadable = append(remains.Unreadable, c.Name)
			}
		case err != nil:
			return remains, err
		case start == inventoryMagic:
			remains.Inventory = blob
		default:
			remains.Contents = append(remains.Contents, blob)
		}
	}
	return remains, nil
}

// measure sets the blob's size and returns its first bytes. gzip's own checksum shows whether it is whole.
func (s Store[S]) measure(ctx context.Context, key release.Key, blob *Blob) (string, error) {
	var start bytes.Buffer
	chunks := s.chunkReader(ctx, key, *blob)
	zip, err := gzip.NewReader(chunks)
	if err == nil {
		_, err = start.ReadFrom(io.LimitReader(zip, int64(len(inventoryMagic))))
	}
	if err == nil {
		blob.Size, err = io.Copy(io.Discard, io.LimitReader(zip, MaxContents))
		blob.Size += int64(start.Len())
	}
	switch {
	case chunks.err != nil:
		return "", chunks.err
	case err != nil || blob.Size > MaxContents:
		return "", release.ErrDamaged
	}
	return start.String(), nil
}
