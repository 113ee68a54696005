package postgres

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"net/url"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

const whereKey = ` WHERE bucket_id = $1 AND namespace = $2 AND name_id = $3`

// Driver is a [storage.Driver] on PostgreSQL. While the server is away its calls fail with
// [storage.ErrUnavailable]; it connects again by itself.
type Driver struct {
	options
	pool     *pgxpool.Pool
	ownsPool bool
}

var _ storage.Driver = (*Driver)(nil)

// Close closes the connections of a driver from [Open], and does nothing to one from [New]. It returns nil.
func (d *Driver) Close() error {
	if d.ownsPool {
		d.pool.Close()
	}
	return nil
}

// Get implements [storage.Driver].
func (d *Driver) Get(ctx context.Context, key storage.Key) (storage.Entry, error) {
	if err := key.Validate(); err != nil {
		return storage.Entry{}, err
	}
	e := storage.Entry{Key: key}
	err := d.pool.QueryRow(ctx, `SELECT version, data FROM davit_entries`+whereKey, d.args(key)...).Scan(&e.Version, &e.Data)
	if errors.Is(err, pgx.ErrNoRows) {
		return storage.Entry{}, errors.Wrap(storage.ErrNotFound, key.String())
	}
	if err != nil {
		return storage.Entry{}, failure(ctx, err, "read "+key.String())
	}
	return e, nil
}

// Put implements [storage.Driver].
func (d *Driver) Put(ctx context.Context, e storage.Entry) (string, error) {
	if err := e.Key.Validate(); err != nil {
		return "", err
	}
	if e.Data == nil {
		e.Data = []byte{} // not NULL
	}
	// Random, because a sequence repeats itself after a failover or a restore.
	version := rand.Text()
	sql := `UPDATE davit_entries SET version = $4, data = $5` + whereKey + ` AND version = $6`
	args := d.args(e.Key, version, e.Data, url.PathEscape(e.Version))
	if e.Version == "" {
		sql = `INSERT INTO davit_entries (bucket_id, namespace, name_id, version, data, prefix, bucket, name)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING`
		args = d.args(e.Key, version, e.Data, url.PathEscape(d.prefix), url.PathEscape(e.Key.Bucket), url.PathEscape(e.Key.Name))
	}
	result, err := d.write(ctx, sql, args...)
	if err != nil {
		return "", failure(ctx, err, "write "+e.Key.String())
	}
	if result.RowsAffected() == 0 {
		return "", errors.Wrap(storage.ErrConflict, e.Key.String())
	}
	return version, nil
}

// Delete implements [storage.Driver].
func (d *Driver) Delete(ctx context.Context, key storage.Key, version string) error {
	if err := key.Validate(); err != nil {
		return err
	}
	result, err := d.write(ctx, `DELETE FROM davit_entries`+whereKey+` AND $4::text IN ('', version)`,
		d.args(key, url.PathEscape(version))...)
	if err != nil || result.RowsAffected() > 0 {
		return failure(ctx, err, "delete "+key.String())
	}
	if version == "" {
		return errors.Wrap(storage.ErrNotFound, key.String())
	}
	// A statement of its own: the DELETE's snapshot still shows a row that a rival has just deleted.
	if _, err := d.Get(ctx, key); err != nil {
		return err
	}
	return errors.Wrap(storage.ErrConflict, key.String())
}

// List implements [storage.Driver].
func (d *Driver) List(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	sql := `SELECT namespace, name, version, CASE WHEN NOT $2::boolean THEN data END FROM davit_entries WHERE bucket_id = $1`
	args := []any{d.bucketID(q.Bucket), q.KeysOnly}
	if q.Namespace != "" {
		sql, args = sql+` AND namespace = $3`, append(args, q.Namespace)
	}
	rows, _ := d.pool.Query(ctx, sql, args...) // CollectRows reports its error
	entries, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (e storage.Entry, err error) {
		e.Key.Bucket = q.Bucket
		if err = row.Scan(&e.Key.Namespace, &e.Key.Name, &e.Version, &e.Data); err == nil {
			e.Key.Name, err = url.PathUnescape(e.Key.Name)
		}
		return e, err
	})
	return entries, failure(ctx, err, "list bucket "+url.PathEscape(q.Bucket))
}

func (d *Driver) write(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	result, err := d.pool.Exec(ctx, sql, args...)
	// After a failover the connections may lead to what is now a standby, for as long as the pool keeps them.
	var refusal *pgconn.PgError
	if d.ownsPool && errors.As(err, &refusal) && refusal.Code == readOnlyTransaction {
		d.pool.Reset()
	}
	return result, err
}

// args returns the parameters of whereKey, and then more.
func (d *Driver) args(key storage.Key, more ...any) []any {
	name := sha256.Sum256([]byte(key.Name))
	return append([]any{d.bucketID(key.Bucket), key.Namespace, name[:]}, more...)
}

func (d *Driver) bucketID(bucket string) []byte {
	id := sha256.Sum256([]byte(url.PathEscape(d.prefix) + "/" + url.PathEscape(bucket)))
	return id[:]
}
