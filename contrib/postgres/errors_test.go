package postgres

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
)

func TestErrorsOfPgBouncer(t *testing.T) {
	t.Parallel()
	for message, want := range map[string]bool{
		"SASL authentication failed":                    false,
		"no such database: platform":                    false,
		"unsupported startup parameter: search_path":    false,
		"query_wait_timeout":                            true,
		"server conn crashed?":                          true,
		"no more connections allowed (max_client_conn)": true,
	} {
		assert.Equal(t, want, passing(&pgconn.PgError{Code: "08P01", Message: message}), message)
	}
}
