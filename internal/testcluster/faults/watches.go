package faults

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CutWatches breaks every watch off when it has been open for d.
func CutWatches(d time.Duration) Hook {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && Describe(req).Watch && resp.StatusCode == http.StatusOK {
			due := make(chan struct{})
			time.AfterFunc(d, func() { close(due) })
			resp.Body = cut(resp.Body, due)
		}
		return resp, err
	}
}

// ExpireWatches answers the first n watches as the server does when their resource version is too old:
// with a stream whose only event is a 410.
func ExpireWatches(n int) Hook {
	var count atomic.Int64
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !Describe(req).Watch || count.Add(1) > int64(n) {
			return next.RoundTrip(req)
		}
		return respond(req, http.StatusOK, struct {
			Type   string        `json:"type"`
			Object metav1.Status `json:"object"`
		}{"ERROR", statusOf(apierrors.NewResourceExpired("too old resource version (injected fault)"))})
	}
}

// cut returns a body that ends abruptly once due is closed.
func cut(body io.ReadCloser, due <-chan struct{}) io.ReadCloser {
	open, closed := context.WithCancel(context.Background())
	go func() {
		select {
		case <-due:
			_ = body.Close()
		case <-open.Done():
		}
	}()
	return &cutBody{ReadCloser: body, due: due, closed: closed}
}

type cutBody struct {
	io.ReadCloser
	due    <-chan struct{}
	closed func()
}

func (b *cutBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	select {
	case <-b.due:
		return 0, io.ErrUnexpectedEOF
	default:
		return n, err
	}
}

func (b *cutBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}
