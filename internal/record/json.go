package record

import (
	"context"
	"encoding/json"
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
)

// scale weighs JSON as it passes: a key or a value counts as one, and an object as eight.
type scale struct {
	weight            int
	inString, escaped bool
}

func (s *scale) add(text []byte) (fits bool) {
	for _, c := range text {
		switch {
		case s.escaped:
			s.escaped = false
		case c == '"':
			s.inString = !s.inString
		case s.inString:
			s.escaped = c == '\\'
		case c == '{':
			s.weight += 8
		case c == '[' || c == ',' || c == ':':
			s.weight++
		}
	}
	return s.weight <= maxWeight
}

// encode stores the JSON that fill writes as a blob.
func encode(ctx context.Context, l *Lock[Release], fill func(io.Writer) error) (Blob, error) {
	return l.Write(ctx, func(w io.Writer) error { return fill(&limitedWriter{w: w}) })
}

type limitedWriter struct {
	w     io.Writer
	size  int
	scale scale
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	if l.size += len(p); l.size > MaxContents || !l.scale.add(p) {
		return 0, errors.Wrapf(release.ErrInvalid, "it is over the limit of %d MiB, or of %d keys and values: split the release", MaxContents>>20, maxWeight)
	}
	return l.w.Write(p)
}

// decode reads a blob of JSON, and reports whatever is not a failure of storage as damage.
func decode(ctx context.Context, s Store[Release], key release.Key, blob Blob, read func(*json.Decoder) error) error {
	if blob.Size > MaxContents {
		return errors.Wrapf(release.ErrDamaged, "it claims %d bytes, over the limit of %d", blob.Size, MaxContents)
	}
	source := &limitedReader{r: s.Open(ctx, key, blob)}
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

func (l *limitedReader) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if !l.scale.add(p[:n]) {
		n, err = 0, errors.Wrapf(release.ErrDamaged, "it is over the limit of %d keys and values", maxWeight)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		l.err = err
	}
	return n, err
}
