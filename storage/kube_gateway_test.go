package storage_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/storage"
)

func TestGatewaysAnswerIsNoVerdict(t *testing.T) {
	bothKinds(t, func(t *testing.T, c kubeCase) {
		ctx, key := t.Context(), head(c.namespace)
		direct, _ := c.driver(c.Config())
		version := put(t, direct, key, "one")
		for _, code := range []int{http.StatusNotFound, http.StatusConflict} {
			for mediaType, body := range map[string]string{"text/html": "<h1>No route</h1>", "application/json": `{"message":"no route"}`, "": ""} {
				d, _ := c.driver(c.Config(), func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
					return &http.Response{
						StatusCode: code, Request: req, Header: http.Header{"Content-Type": {mediaType}}, Body: io.NopCloser(strings.NewReader(body)),
					}, nil
				})
				_, errGet := d.Get(ctx, key)
				_, errCreate := d.Put(ctx, storage.Entry{Key: key})
				_, errReplace := d.Put(ctx, storage.Entry{Key: key, Version: version})
				_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket})
				_, errKeys := d.List(ctx, storage.Query{Bucket: key.Bucket, KeysOnly: true})
				for _, err := range []error{errGet, errCreate, errReplace, errList, errKeys, d.Delete(ctx, key, version), d.Delete(ctx, key, "")} {
					require.Error(t, err)
					noVerdict(t, err, "not from the API server")
					assert.False(t, apierrors.IsNotFound(err), "it would pass for a missing namespace: %v", err)
				}
			}
		}
	})
}
