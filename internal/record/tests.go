package record

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/davit/davit/release"
)

// Test is one object of a revision's tests.
type Test struct {
	Item
	Object json.RawMessage `json:"object"`
}

// SameTests reports whether two revisions would run the same. Where a test was written is no part of that.
func SameTests(a, b []Test) bool {
	return slices.EqualFunc(a, b, func(x, y Test) bool {
		return x.Hook != nil && y.Hook != nil && bytes.Equal(x.Object, y.Object) &&
			x.Hook.Weight == y.Hook.Weight && slices.Equal(x.Hook.Delete, y.Hook.Delete)
	})
}

// CheckContents is Store.Check for a revision's contents. It unpacks their header on the way, and returns its tests.
func CheckContents(ctx context.Context, s Store[Release], key release.Key, blob Blob) ([]Test, error) {
	var header struct {
		Tests []Test `json:"tests"`
	}
	if len(blob.Chunks) == 0 {
		return nil, nil
	}
	chunks := s.chunkReader(ctx, key, blob)
	if err := decodeFrom(&blobReader{chunks: chunks, left: blob.Size}, func(d *json.Decoder) error { return d.Decode(&header) }); err != nil {
		return nil, err
	}
	_, err := io.Copy(io.Discard, chunks)
	return header.Tests, err
}
