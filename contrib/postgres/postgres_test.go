package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/contrib/internal/testservers"
	"github.com/davit/davit/contrib/postgres"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

var (
	servers testservers.Shared
	key     = storage.Key{Namespace: "shop", Bucket: "releases", Name: "web"}
)

func TestMain(m *testing.M) {
	code := m.Run()
	servers.Stop()
	os.Exit(code)
}

func Example() {
	ctx, server := context.Background(), servers.MustPostgres()
	driver, err := postgres.Open(ctx, server.URL("eu-1")) // postgres://USER:PASSWORD@HOST/DATABASE?prefix=eu-1
	if err != nil {
		panic(err)
	}
	defer func() { _ = driver.Close() }()
	_, err = driver.Get(ctx, storage.Key{Namespace: "shop", Bucket: "releases", Name: "web"})
	fmt.Println(err)
	// Output: shop/releases/web: entry not found
}

func open(t *testing.T, url string, opts ...postgres.Option) *postgres.Driver {
	t.Helper()
	d, err := postgres.Open(t.Context(), url, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func exec(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	require.NoError(t, err)
}

func TestConformance(t *testing.T) {
	t.Parallel()
	d := open(t, servers.Postgres(t).URL("it's 100%"))
	cipher, err := storage.AESGCM(make([]byte, 32))
	require.NoError(t, err)
	pool, err := pgxpool.New(t.Context(), servers.Postgres(t).URL(""))
	require.NoError(t, err)
	defer pool.Close()
	cutShort := storagetest.WithDamage(func(ctx context.Context, key storage.Key) error {
		_, err := pool.Exec(ctx, `UPDATE davit_entries SET data = substring(data for 30) WHERE bucket = $1 AND name = $2`, key.Bucket, key.Name)
		return err
	})
	t.Run("plain", func(t *testing.T) { storagetest.Run(t, d, cutShort) })
	t.Run("encrypted", func(t *testing.T) {
		storagetest.Run(t, storage.Encrypted(d, cipher), storagetest.WithListSize(20), cutShort)
	})
	t.Run("without prepared statements", func(t *testing.T) {
		storagetest.Run(t, open(t, servers.Postgres(t).URL("")+"&default_query_exec_mode=simple_protocol"), storagetest.WithListSize(20))
	})
}

func TestPrefixesAreApart(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), servers.Postgres(t)
	for _, prefix := range []string{"", "eu", "EU", "eu/1", "e_", "%"} {
		_, err := open(t, server.URL(prefix)).Put(ctx, storage.Entry{Key: key, Data: []byte(prefix)})
		require.NoError(t, err)
		entries, err := open(t, server.URL("overridden"), postgres.WithPrefix(prefix)).List(ctx, storage.Query{Bucket: key.Bucket})
		require.NoError(t, err)
		require.Len(t, entries, 1)
		assert.Equal(t, prefix, string(entries[0].Data))
	}
}

func TestConcurrentStart(t *testing.T) {
	t.Parallel()
	url := servers.Postgres(t).URL("")
	admin := newPool(t, url)
	pool := newPool(t, url+"&search_path=fresh&pool_max_conns=8")
	for range 10 {
		exec(t, admin, "DROP SCHEMA IF EXISTS fresh CASCADE; CREATE SCHEMA fresh")
		var group errgroup.Group
		for range 8 {
			group.Go(func() error {
				d, err := postgres.New(t.Context(), pool)
				if err != nil {
					return err
				}
				_, err = d.List(t.Context(), storage.Query{Bucket: key.Bucket})
				return errors.Join(err, d.Close()) // which must leave the pool open
			})
		}
		require.NoError(t, group.Wait())
	}
}

func TestRoleThatCannotCreate(t *testing.T) {
	t.Parallel()
	server := servers.Postgres(t)
	url := server.URL("") + "&search_path=locked"
	admin := newPool(t, url)
	exec(t, admin, "DROP SCHEMA IF EXISTS locked CASCADE; DROP ROLE IF EXISTS app; CREATE SCHEMA locked; "+
		"CREATE ROLE app LOGIN PASSWORD '"+server.Password+"'; GRANT USAGE ON SCHEMA locked TO app")
	asApp := strings.Replace(url, "davit:", "app:", 1)
	_, err := postgres.Open(t.Context(), asApp)
	var refusal *pgconn.PgError
	require.ErrorAs(t, err, &refusal)
	assert.NotErrorIs(t, err, storage.ErrUnavailable)

	open(t, url)
	exec(t, admin, "GRANT SELECT, INSERT, UPDATE, DELETE ON davit_entries TO app")
	_, err = open(t, asApp).Put(t.Context(), storage.Entry{Key: key})
	assert.NoError(t, err)
}

func TestRestart(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testservers.NewPostgres(t)
	d, admin := open(t, server.URL("")), newPool(t, server.URL(""))
	version, err := d.Put(ctx, storage.Entry{Key: key, Data: []byte("one")})
	require.NoError(t, err)

	// A row lock keeps a write in flight while the server goes down.
	tx, err := admin.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = tx.Rollback(ctx) }()
	_, err = tx.Exec(ctx, "SELECT FROM davit_entries FOR UPDATE")
	require.NoError(t, err)
	inFlight := make(chan error, 1)
	go func() {
		_, err := d.Put(ctx, storage.Entry{Key: key, Data: []byte("one"), Version: version})
		inFlight <- err
	}()
	require.Eventually(t, func() (waiting bool) {
		return admin.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waiting) == nil && waiting
	}, time.Minute, 10*time.Millisecond)
	server.Halt()
	if err := <-inFlight; err != nil { // it wins if the lock's session is ended first
		assert.ErrorIs(t, err, storage.ErrUnavailable)
	}

	_, errGet := d.Get(ctx, key)
	_, errPut := d.Put(ctx, storage.Entry{Key: key})
	_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket})
	_, errOpen := postgres.Open(ctx, server.URL(""))
	for _, err := range []error{errGet, errPut, errList, errOpen, d.Delete(ctx, key, "")} {
		require.ErrorIs(t, err, storage.ErrUnavailable)
		assert.NotContains(t, err.Error(), server.Password)
	}

	for range 2 { // the second time, the pool holds a dead connection
		require.NoError(t, server.Restart(ctx))
		e, err := d.Get(ctx, key)
		if errors.Is(err, storage.ErrUnavailable) {
			e, err = d.Get(ctx, key)
		}
		require.NoError(t, err)
		assert.Equal(t, "one", string(e.Data))
	}
}

func TestLeavesNothingInTheSession(t *testing.T) {
	t.Parallel()
	url := servers.Postgres(t).URL("")
	// A pooler that hands the session to another client has the same effect as this trigger.
	admin := newPool(t, url+"&search_path=pooled")
	exec(t, admin, "DROP SCHEMA IF EXISTS pooled CASCADE; CREATE SCHEMA pooled")
	d := open(t, url+"&search_path=pooled&pool_max_conns=1")
	exec(t, admin, `CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'DEALLOCATE ALL'; RETURN NULL; END $$;
		CREATE TRIGGER forget AFTER INSERT ON davit_entries EXECUTE FUNCTION forget()`)
	for range 2 {
		_, err := d.Put(t.Context(), storage.Entry{Key: key})
		require.NoError(t, err)
		require.NoError(t, d.Delete(t.Context(), key, ""))
	}
}

func TestConnectionsToAStandbyAreDropped(t *testing.T) {
	t.Parallel()
	url := servers.Postgres(t).URL(t.Name())
	open(t, url)
	admin := newPool(t, servers.Postgres(t).URL(""))
	exec(t, admin, "DROP ROLE IF EXISTS moved; CREATE ROLE moved SUPERUSER LOGIN PASSWORD '"+servers.Postgres(t).Password+"'; "+
		"ALTER ROLE moved SET default_transaction_read_only = on")
	d := open(t, strings.Replace(url, "davit:", "moved:", 1))
	exec(t, admin, "ALTER ROLE moved RESET ALL") // new connections reach the primary
	require.ErrorContains(t, d.Delete(t.Context(), key, ""), "read-only")
	assert.ErrorIs(t, d.Delete(t.Context(), key, ""), storage.ErrNotFound)
}

func TestErrorsHideThePassword(t *testing.T) {
	t.Parallel()
	_, rest, _ := strings.Cut(servers.Postgres(t).URL(""), "@")
	host, _, _ := strings.Cut(rest, "/")
	for url, want := range map[string]string{
		"postgres://davit:hunter2@" + rest:                          "password authentication failed",
		"postgres://" + rest + "&user=davit&password=hunter2":       "password authentication failed",
		"postgres://davit:hunter2%zz@" + rest:                       "malformed",
		"postgres://davit:hunter2@127.0.0.1:port/db":                "invalid PostgreSQL URL",
		"postgres://" + host + "/hunter2@" + rest:                   "stray @",
		"postgres://davit:x@hunter2@" + rest:                        "stray @",
		"postgres://davit:hunter2#x@" + rest:                        "stray @",
		"postgres://davit:hunter2?x@" + rest:                        "stray @",
		"postgres://" + host + "/db?password=hunter2&sslmode=often": "sslmode",
		"postgres://davit:hunter2@" + rest + "&pool_max_conns=many": "pool_max_conns",
		"host=127.0.0.1 password=hunter2":                           "must start with postgres://",
	} {
		_, err := postgres.Open(t.Context(), url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, fmt.Sprintf("%+v", err), "hunter2")
		assert.NotErrorIs(t, err, storage.ErrUnavailable, url)
	}
}
