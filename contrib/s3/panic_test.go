package s3_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/s3"
	"github.com/davit/davit/storage"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestTransportsPanicReachesTheCaller(t *testing.T) {
	t.Parallel()
	d := open(t, servers.S3(t).URL(t.Name()), s3.WithTransport(roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/"+key.Name) {
			panic(io.ErrNoProgress)
		}
		return http.DefaultTransport.RoundTrip(req)
	})))
	_, err := d.Put(t.Context(), storage.Entry{Key: key})
	require.NoError(t, err)
	defer func() {
		err, _ := recover().(error)
		assert.ErrorIs(t, err, io.ErrNoProgress)
	}()
	_, _ = d.List(t.Context(), storage.Query{Bucket: key.Bucket})
}
