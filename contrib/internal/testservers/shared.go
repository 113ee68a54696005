// Package testservers starts a real PostgreSQL and a real S3 server (SeaweedFS) on loopback, for tests.
// It installs the programs if they are missing, and the servers never outlive the test's process.
package testservers

import (
	"context"
	"sync"
	"testing"

	"github.com/pkg/errors"
)

// Shared is one server of each kind for all tests of a package, each started on first use. TestMain stops them.
type Shared struct {
	postgres lazy[*Postgres]
	s3       lazy[*S3]
}

// Postgres returns the shared PostgreSQL, or fails the test. A test that restarts it needs [NewPostgres].
func (s *Shared) Postgres(t testing.TB) *Postgres {
	t.Helper()
	return s.postgres.get(t, StartPostgres)
}

// S3 returns the shared S3 server, or fails the test.
func (s *Shared) S3(t testing.TB) *S3 {
	t.Helper()
	return s.s3.get(t, StartS3)
}

// MustPostgres returns the shared PostgreSQL, or panics. It is for Examples.
func (s *Shared) MustPostgres() *Postgres { return s.postgres.get(panicking{}, StartPostgres) }

// MustS3 returns the shared S3 server, or panics. It is for Examples.
func (s *Shared) MustS3() *S3 { return s.s3.get(panicking{}, StartS3) }

// Stop stops the servers that were started.
func (s *Shared) Stop() {
	s.postgres.stop()
	s.s3.stop()
}

// NewPostgres starts a PostgreSQL that ends with the test.
func NewPostgres(t testing.TB) *Postgres {
	t.Helper()
	own := &Shared{}
	t.Cleanup(own.Stop)
	return own.Postgres(t)
}

type panicking struct{}

func (panicking) Fatal(args ...any) { panic(args[0]) }

type lazy[T interface{ Stop() }] struct {
	once   sync.Once
	server T
	err    error
}

func (l *lazy[T]) get(t interface{ Fatal(...any) }, start func(context.Context) (T, error)) T {
	l.once.Do(func() { l.server, l.err = start(context.Background()) })
	if l.err != nil {
		t.Fatal(l.err)
	}
	return l.server
}

func (l *lazy[T]) stop() {
	l.once.Do(func() { l.err = errors.New("the shared test server was stopped") })
	if l.err == nil {
		l.server.Stop()
	}
}
