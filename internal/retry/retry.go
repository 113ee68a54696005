// Package retry repeats requests that failed for a passing reason.
package retry

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	firstDelay = 20 * time.Millisecond
	maxDelay   = 2 * time.Second
	// startUp is how long an API server that has come back may refuse everyone, while it loads its roles and tokens.
	startUp = 10 * time.Second
)

// Transient reports whether the same request may succeed if it is sent again.
func Transient(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return transientStatus(int(status.Status().Code), status.Status().Message) || apierrors.IsServerTimeout(err)
	}
	var dns *net.DNSError
	if errors.As(err, &dns) {
		return !dns.IsNotFound
	}
	var op *net.OpError
	if errors.As(err, &op) {
		return op.Op != "remote error" // a TLS alert, such as a refused certificate
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPIPE) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err) ||
		containsAny(err.Error(), "http2: server sent GOAWAY", "http2: client connection", "stream error: stream ID")
}

func transientStatus(code int, message string) bool {
	switch code {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		// Schema errors and oversized objects are 500s too, so only known etcd conditions count.
		return containsAny(message, "etcdserver: leader changed", "etcdserver: no leader",
			"etcdserver: request timed out", "etcdserver: too many requests", "rpc error: code = Unavailable")
	}
	return false
}

func containsAny(s string, parts ...string) bool {
	for _, p := range parts {
		if strings.Contains(s, p) {
			return true
		}
	}
	return false
}

// Do calls f until it succeeds, fails for a lasting reason, or ctx ends.
func Do(ctx context.Context, f func() error) error {
	return While(ctx, Transient, f)
}

// Get is Do for a function with a result.
func Get[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var v T
	err := Do(ctx, func() (err error) {
		v, err = f()
		return err
	})
	return v, err
}

// While calls f for as long as again accepts its error, backing off between calls and honouring
// Retry-After. If ctx ends first, the error holds both the context's cause and f's last error.
// A refusal that comes soon after the server was down is repeated too.
func While(ctx context.Context, again func(error) bool, f func() error) error {
	var last error
	var server restart
	for delay := firstDelay; ; delay = min(2*delay, maxDelay) {
		if ctx.Err() != nil {
			return gaveUp(ctx, last)
		}
		err := f()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
			return gaveUp(ctx, last)
		}
		if !server.explains(err) && !again(err) {
			return spelledOut(err)
		}
		last = err
		pause := delay/2 + rand.N(delay/2)
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			pause = max(pause, time.Duration(seconds)*time.Second)
		}
		if Sleep(ctx, pause) != nil {
			return gaveUp(ctx, last)
		}
	}
}

// CredentialsRefused begins the error for a 401, which the API server itself only calls "Unauthorized".
const CredentialsRefused = "the credentials were refused"

func spelledOut(err error) error {
	if apierrors.IsUnauthorized(err) && !strings.Contains(err.Error(), CredentialsRefused) {
		return errors.WithMessage(err, CredentialsRefused)
	}
	return err
}

// restart follows a server that was down through its start.
type restart struct {
	wasDown bool
	refused time.Time
}

func (r *restart) explains(err error) bool {
	if errors.Is(err, syscall.ECONNREFUSED) {
		*r = restart{wasDown: true}
	}
	if !r.wasDown || !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) {
		return false
	}
	if r.refused.IsZero() {
		r.refused = time.Now()
	}
	return time.Since(r.refused) < startUp
}

// Sleep pauses for d, or returns the context's cause if it ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-t.C:
		return nil
	}
}

func gaveUp(ctx context.Context, last error) error {
	if last == nil {
		return context.Cause(ctx)
	}
	return &exhausted{cause: context.Cause(ctx), last: last}
}

type exhausted struct{ cause, last error }

func (e *exhausted) Error() string   { return e.cause.Error() + ": " + e.last.Error() }
func (e *exhausted) Unwrap() []error { return []error{e.cause, e.last} }

// Absent reports whether the API server itself said that an object does not exist. A 404 in any other form comes
// from something on the way, or is about the path, and says nothing of the object.
func Absent(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}
