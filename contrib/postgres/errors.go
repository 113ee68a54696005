package postgres

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

const (
	protocolViolation   = "08P01"
	readOnlyTransaction = "25006"
)

// failure names the action that err, which may be nil, ended, and marks it if it is passing.
func failure(ctx context.Context, err error, action string) error {
	switch {
	case err == nil:
	case ctx.Err() != nil && !errors.Is(err, ctx.Err()):
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	case ctx.Err() == nil && passing(err):
		err = fmt.Errorf("%w: %w", storage.ErrUnavailable, err)
	}
	return errors.Wrap(err, "PostgreSQL: "+action)
}

func passing(err error) bool {
	var (
		server  *pgconn.PgError
		dns     *net.DNSError
		network *net.OpError
	)
	switch {
	case errors.As(err, &server) && server.Code == protocolViolation:
		// PgBouncer gives this code to all its own errors, so only their words tell a refusal from an outage.
		return !slices.ContainsFunc([]string{
			"authentication failed", "login rejected", "not allowed", "no such ", "unsupported ", "SSL required",
		}, func(words string) bool { return strings.Contains(server.Message, words) })
	case errors.As(err, &server):
		const connectionException = "08"
		return strings.HasPrefix(server.Code, connectionException) || slices.Contains([]string{
			"40001", // serialization_failure
			"40P01", // deadlock_detected
			"53300", // too_many_connections
			"55P03", // lock_not_available
			"57P01", // admin_shutdown
			"57P02", // crash_shutdown
			"57P03", // cannot_connect_now
			"57P05", // idle_session_timeout
		}, server.Code)
	case errors.As(err, &dns):
		return !dns.IsNotFound
	case errors.As(err, &network):
		return network.Op != "remote error" // a TLS alert
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err)
}
