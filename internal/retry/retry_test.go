package retry

import (
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestTransient(t *testing.T) {
	internal := func(text string) error { return apierrors.NewInternalError(errors.New(text)) }
	for _, err := range []error{
		apierrors.NewTooManyRequests("", 1), apierrors.NewServiceUnavailable(""), apierrors.NewTimeoutError("", 0),
		internal("etcdserver: leader changed"), &url.Error{Err: io.ErrUnexpectedEOF}, &net.OpError{Op: "read", Err: syscall.ECONNRESET},
	} {
		assert.True(t, Transient(errors.Wrap(err, "wrapped")), err)
	}
	for _, err := range []error{
		nil, context.Canceled, apierrors.NewBadRequest("unexpected EOF"), apierrors.NewUnauthorized(""),
		internal("failed to create typed patch object"), internal("etcdserver: request is too large"),
		internal("failed calling webhook: connection refused"), &url.Error{Err: x509.UnknownAuthorityError{}},
		&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}},
	} {
		assert.False(t, Transient(err), err)
	}
}

func TestDoHonoursRetryAfterAndKeepsTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		calls := 0
		err := Do(ctx, func() error { calls++; return apierrors.NewTooManyRequests("slow down", 10) })
		assert.Equal(t, 3, calls)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, apierrors.IsTooManyRequests(err))
	})
}

func TestServerThatStartsMayRefuseForAWhile(t *testing.T) {
	down := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	for _, refusal := range []error{apierrors.NewUnauthorized(""), apierrors.NewForbidden(schema.GroupResource{}, "", io.ErrNoProgress)} {
		synctest.Test(t, func(t *testing.T) {
			try := func(downFor, refusesFor time.Duration) error {
				began := time.Now()
				return Do(t.Context(), func() error {
					switch passed := time.Since(began); {
					case passed < downFor:
						return down
					case passed < downFor+refusesFor:
						return refusal
					}
					return nil
				})
			}
			require.NoError(t, try(time.Minute, startUp/2))
			require.ErrorIs(t, try(time.Minute, 2*startUp), refusal)
			require.ErrorIs(t, try(0, time.Millisecond), refusal)
		})
	}
}
