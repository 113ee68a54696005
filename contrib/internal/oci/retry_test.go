package oci

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// The clock is simulated, so the pauses take no time.
func TestSlowServers(t *testing.T) {
	t.Parallel()
	const never = 1000 * time.Hour
	// Each attempt has a pause before its header, and one before each byte. The last attempt repeats.
	for name, c := range map[string]struct {
		pauses   [][]time.Duration
		requests int
	}{
		"no header":              {[][]time.Duration{{never}, {0, 0, 0, 0}}, 2},
		"a body that stops":      {[][]time.Duration{{0, 0, never}, {0, 0, 0, 0}}, 2},
		"slow, and then stopped": {[][]time.Duration{{0, 15 * time.Second, 15 * time.Second, never}, {0, 0, 0, 0}}, 2},
		"a body that trickles":   {[][]time.Duration{{15 * time.Second, 15 * time.Second, 15 * time.Second, 15 * time.Second}}, 1},
		"always a late header":   {[][]time.Duration{{time.Minute, 0, 0, 0}}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requests := 0
				transport, _ := Access{Transport: transportFunc(func(req *http.Request) (*http.Response, error) {
					pauses := c.pauses[min(requests, len(c.pauses)-1)]
					requests++
					pause := func() error {
						select {
						case <-time.After(pauses[0]):
							pauses = pauses[1:]
						case <-req.Context().Done():
						}
						return req.Context().Err()
					}
					if err := pause(); err != nil {
						return nil, err
					}
					return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(readerFunc(func(p []byte) (int, error) {
						if len(pauses) == 0 {
							return 0, io.EOF
						}
						return copy(p, "x"), pause()
					}))}, nil
				})}.RoundTripper()
				assert.Equal(t, "xxx", get(t, transport, "http://127.0.0.1/"))
				assert.Equal(t, c.requests, requests)
			})
		})
	}
}

func TestAResetStreamIsRetried(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			_, _ = io.Copy(w, strings.NewReader("who"))
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, "whole")
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	transport, _ := Access{Transport: server.Client().Transport}.RoundTripper()
	assert.Equal(t, "whole", get(t, transport, server.URL))
}

func get(t *testing.T, transport http.RoundTripper, url string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	resp, err := transport.RoundTrip(req)
	require.NoError(t, err)
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(data)
}
