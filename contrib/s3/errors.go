package s3

import (
	"context"
	stderrors "errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// response returns the server's answer in err, or the zero value.
func response(err error) (r minio.ErrorResponse) {
	errors.As(err, &r)
	return r
}

func absent(err error) bool { return response(err).Code == minio.NoSuchKey }

// unmet reports whether a request failed its condition. For an absent object, servers differ in how they say so.
func unmet(err error) bool {
	return absent(err) || response(err).StatusCode == http.StatusPreconditionFailed
}

// failure names the action that err, which may be nil, ended, and marks it if it is passing.
func (d *Driver) failure(ctx context.Context, err error, action string) error {
	if err != nil && ctx.Err() == nil && !errors.Is(err, storage.ErrUnavailable) && passing(err) {
		err = fmt.Errorf("%w: %w", storage.ErrUnavailable, err)
	}
	return errors.Wrapf(err, "s3://%s/%s: %s", d.bucket, d.prefix, action)
}

func passing(err error) bool {
	switch r := response(err); r.StatusCode {
	case 0:
		return lostConnection(err)
	case http.StatusConflict, // another conditional request for the key was under way
		http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	default:
		return r.Code == "SlowDown" || r.Code == "RequestTimeout"
	}
}

func lostConnection(err error) bool {
	if dns, ok := stderrors.AsType[*net.DNSError](err); ok {
		return !dns.IsNotFound
	}
	if op, ok := stderrors.AsType[*net.OpError](err); ok {
		return op.Op != "remote error" // a TLS alert
	}
	if network, ok := stderrors.AsType[net.Error](err); ok && network.Timeout() {
		return true
	}
	// minio-go and net/http leave only the text of these.
	for _, text := range []string{"Connection closed by foreign host", "server closed idle connection", "connection broken", "GOAWAY", "stream error"} {
		if strings.Contains(err.Error(), text) {
			return true
		}
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
