package oci

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/pkg/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"oras.land/oras-go/v2/registry/remote/retry"

	"github.com/davit/davit/contrib/internal/archive"
)

const (
	// patience is how long a server may be silent at first. A transfer that moves may take any time.
	patience   = 20 * time.Second
	maxRetries = 5
	maxWait    = 10 * time.Second
)

// attempts makes single attempts at requests. It reads each reply to its end, so that one that breaks off
// is retried like one that never came.
type attempts struct {
	next http.RoundTripper

	mu sync.Mutex
	// patience doubles each time that it runs out, for the sake of a server that is only slow.
	patience time.Duration
	// answered says that the server is there, and so that a failure to reach it should pass.
	answered bool
}

// passingError is a failure that is worth every retry.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

func (a *attempts) RoundTrip(req *http.Request) (*http.Response, error) {
	a.mu.Lock()
	patience := a.patience
	a.mu.Unlock()
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	silence := time.AfterFunc(patience, cancel)
	defer silence.Stop()

	resp, err := a.next.RoundTrip(req.WithContext(ctx))
	if err == nil {
		var data []byte
		data, err = archive.ReadAll(readerFunc(func(p []byte) (int, error) {
			silence.Reset(patience)
			return resp.Body.Read(p)
		}))
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(data))
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch a.answered = a.answered || resp != nil; {
	case err == nil:
		return resp, nil
	case req.Context().Err() != nil:
		return nil, context.Cause(req.Context())
	case ctx.Err() != nil:
		a.patience = 2 * patience
		return nil, passingError{errors.Errorf("the server was silent for %s", patience)}
	case a.answered, errors.Is(err, io.EOF), utilnet.IsProbableEOF(err), utilnet.IsHTTP2ConnectionLost(err):
		return nil, passingError{err}
	}
	return nil, err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// policy retries any failure of the network once, and five times if it looks as if it will pass.
type policy struct{}

func (policy) Retry(attempt int, resp *http.Response, err error) (time.Duration, error) {
	again, _ := retry.DefaultPredicate(resp, err)
	if err != nil && !errors.Is(err, archive.ErrTooLarge) {
		again = again || attempt == 0 || errors.As(err, new(passingError))
	}
	if !again || attempt >= maxRetries {
		return -1, nil
	}
	return min(retry.DefaultBackoff(attempt, resp), maxWait), nil
}
