package record

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/pkg/errors"

	"github.com/davit/davit/release"
)

// The limits on the JSON of one revision or one inventory. They hold for writing too, so all that is stored opens.
const (
	// MaxContents bounds its bytes.
	MaxContents = 256 << 20
	// maxWeight bounds the memory that it takes once decoded. It is twice what a release's manifests may weigh.
	maxWeight = 10_000_000
	// maxPiece bounds one object, the values or the inventory, each of which the decoder holds whole.
	maxPiece = 120 << 20
)

func limits() string {
	return fmt.Sprintf("the limit of %d MiB, %d MiB in one piece, or %d keys and values", MaxContents>>20, maxPiece>>20, maxWeight)
}

// scale weighs JSON as it passes: a key or a value counts as one, and an object as eight.
type scale struct {
	weight, size, piece, depth int
	inString, escaped          bool
}

func (s *scale) add(text []byte) (fits bool) {
	s.size += len(text)
	for _, c := range text {
		if s.piece++; s.piece > maxPiece {
			return false
		}
		switch {
		case s.escaped:
			s.escaped = false
		case c == '"':
			s.inString = !s.inString
		case s.inString:
			s.escaped = c == '\\'
		case c == '{':
			s.weight, s.depth = s.weight+8, s.depth+1
		case c == '[':
			s.weight, s.depth = s.weight+1, s.depth+1
		case c == '}' || c == ']':
			if s.depth--; s.depth == 0 {
				s.piece = 0
			}
		case c == ',' || c == ':':
			s.weight++
		}
	}
	return s.weight <= maxWeight && s.size <= MaxContents
}

// encode stores the JSON that fill writes as a blob.
func encode(ctx context.Context, l *Lock[Release], fill func(io.Writer) error) (Blob, error) {
	return l.Write(ctx, func(w io.Writer) error { return fill(&limitedWriter{w: w}) })
}

type limitedWriter struct {
	w     io.Writer
	scale scale
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	if !l.scale.add(p) {
		return 0, errors.Wrapf(release.ErrInvalid, "it is over %s: split the release", limits())
	}
	return l.w.Write(p)
}

// decode reads a blob of JSON, and reports whatever is not a failure of storage as damage.
func decode(ctx context.Context, s Store[Release], key release.Key, blob Blob, read func(*json.Decoder) error) error {
	if blob.Size > MaxContents {
		return errors.Wrapf(release.ErrDamaged, "it claims %d bytes, over the limit of %d", blob.Size, MaxContents)
	}
	return decodeFrom(s.Open(ctx, key, blob), read)
}

func decodeFrom(r io.Reader, read func(*json.Decoder) error) error {
	source := &limitedReader{r: r}
	err := read(json.NewDecoder(source))
	switch {
	case source.err != nil:
		return source.err
	case err != nil:
		return errors.Wrap(release.ErrDamaged, "its contents cannot be decoded") // the cause could quote a Secret
	}
	return nil
}

// limitedReader keeps its error, which a decoder may hide.
type limitedReader struct {
	r     io.Reader
	scale scale
	err   error
}

// Read fills p if it can. The decoder scans a run of blanks anew after each read, which short reads make quadratic.
func (l *limitedReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = l.r.Read(p[n:])
		n += more
	}
	if !l.scale.add(p[:n]) {
		n, err = 0, errors.Wrapf(release.ErrDamaged, "it is over %s", limits())
	}
	if err != nil && !errors.Is(err, io.EOF) {
		l.err = err
	}
	return n, err
}
