// Package data is what a backup and a restore know of the data in volumes: its stored form, which is enough to keep and
// to delete it, and the Mover that does the rest. Only backup/volume has one, so other programs link none of its libraries.
package data

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// Summary is what both a backup's head and an archive's header say of a volume.
type Summary struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Size is that of the files' contents, and Files counts folders and links too.
	Size    int64 `json:"size"`
	Files   int64 `json:"files"`
	Stopped bool  `json:"stopped,omitempty"`
}

// Ref returns the claim as it was saved.
func (s Summary) Ref() kube.Ref {
	return kube.Ref{Kind: object.Claim, Namespace: s.Namespace, Name: s.Claim}
}

// Volume is the saved files of one claim.
type Volume struct {
	Summary
	// Listing is a tar stream without the files' contents. Those are its Pieces, one after another.
	Listing record.Blob `json:"listing"`
	Pieces  record.Blob `json:"pieces"`
}

// Piece is a part of one file, and where it lies.
type Piece struct {
	// Sum and Size are of its plain bytes.
	Sum  [sha256.Size]byte
	Size uint32
	// Offset and Length are those of its zstd frame in the pack.
	Pack           record.PackID
	Offset, Length uint32
}

// MaxPiece bounds a piece's size.
const MaxPiece = 512 << 10

const pieceRecord = sha256.Size + len(record.PackID{}) + 3*4

// Append adds the piece's stored form to b.
func (p Piece) Append(b []byte) []byte {
	b = append(append(b, p.Sum[:]...), p.Pack[:]...)
	for _, n := range []uint32{p.Offset, p.Length, p.Size} {
		b = binary.BigEndian.AppendUint32(b, n)
	}
	return b
}

// Source is a volume in a stored backup.
type Source struct {
	Volume
	Driver storage.Driver
	Backup release.Key
}

// Packs returns where the contents are.
func (s Source) Packs() record.Packs {
	return record.Packs{Driver: s.Driver, Namespace: s.Backup.Namespace}
}

// Open reads one of the volume's blobs.
func (s Source) Open(ctx context.Context, blob record.Blob) io.Reader {
	return bufio.NewReaderSize(record.Store[record.State]{Driver: s.Driver, Kind: record.KindBackup}.Open(ctx, s.Backup, blob), 64<<10)
}

// EachPiece visits the pieces in order.
func (s Source) EachPiece(ctx context.Context, visit func(Piece) error) error {
	in, b := s.Open(ctx, s.Pieces), make([]byte, pieceRecord)
	for {
		switch _, err := io.ReadFull(in, b); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.Wrap(release.ErrDamaged, "its list of pieces is cut short")
		case err != nil:
			return err
		}
		var p Piece
		rest := b[copy(p.Sum[:], b):]
		rest = rest[copy(p.Pack[:], rest):]
		p.Offset, p.Length, p.Size = binary.BigEndian.Uint32(rest), binary.BigEndian.Uint32(rest[4:]), binary.BigEndian.Uint32(rest[8:])
		if p.Size == 0 || p.Size > MaxPiece || p.Length == 0 || int64(p.Offset)+int64(p.Length) > record.MaxPack {
			return errors.Wrap(release.ErrDamaged, "a piece is out of range")
		}
		if err := visit(p); err != nil {
			return err
		}
	}
}

// Bytes spells a size for people.
func Bytes(n int64) string {
	size, unit := float64(n)/1024, 0
	for ; size >= 1024 && unit < 3; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGT"[unit])
}
