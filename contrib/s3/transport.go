package s3

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

const maxErrorSize = 64 << 10

// deleteCondition is the context key of a DELETE's If-Match header, for which minio-go has no option.
type deleteCondition struct{}

func withDeleteCondition(ctx context.Context, etag string) context.Context {
	if etag != anyETag {
		etag = `"` + etag + `"`
	}
	return context.WithValue(ctx, deleteCondition{}, etag)
}

type transport struct{ next http.RoundTripper }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if etag, ok := req.Context().Value(deleteCondition{}).(string); ok && req.Method == http.MethodDelete {
		req = req.Clone(req.Context())
		req.Header.Set("If-Match", etag)
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusNotFound {
		return resp, err
	}
	// minio-go takes any 404 for a missing object, even the page of a gateway that has lost its route.
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorSize))
	_ = resp.Body.Close()
	var answer minio.ErrorResponse
	if err != nil || xml.Unmarshal(body, &answer) != nil || answer.Code == "" {
		return nil, errors.Wrap(storage.ErrUnavailable, "the answer is a 404 that is not from an S3 server")
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp, nil
}
