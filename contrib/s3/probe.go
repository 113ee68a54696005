package s3

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/pkg/errors"
)

// ErrNoConditions means that the server ignores or misjudges a condition on PUT or DELETE. On such a server two runs could
// hold one release's lock, so the driver does not use it.
var ErrNoConditions = errors.New("the server does not honour conditional writes")

const cleanUpTimeout = 5 * time.Second

// verify makes sure, once, that the server honours conditions.
func (d *Driver) verify(ctx context.Context) error {
	if d.verified.Load() {
		return nil
	}
	if err := d.probe(ctx, d.prefix+".probe-"+rand.Text()); err != nil {
		return d.failure(ctx, err, "try conditional writes")
	}
	d.verified.Store(true)
	return nil
}

func (d *Driver) probe(ctx context.Context, object string) (err error) {
	put := func(etag string) error {
		_, err := d.put(ctx, object, []byte(rand.Text()), etag)
		return err
	}
	etag, err := d.put(ctx, object, []byte(rand.Text()), "")
	if err != nil {
		return unsupported(err, "If-None-Match on PUT")
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
			defer cancel()
			_ = d.client.RemoveObject(ctx, d.bucket, object, minio.RemoveObjectOptions{}) // a leftover is never listed
		}
	}()
	other := strings.Repeat("0", 32)
	for _, step := range []struct {
		condition string
		met       bool
		try       func() error
	}{
		{"If-None-Match on PUT", false, func() error { return put("") }},
		{"If-Match on PUT", false, func() error { return put(other) }},
		// Some servers refuse every quoted ETag. On them a lock could be taken but never renewed.
		{"If-Match on PUT with the object's own ETag", true, func() error {
			next, err := d.put(ctx, object, []byte(rand.Text()), etag)
			other, etag = etag, next
			return err
		}},
		{"If-Match on DELETE", false, func() error { return d.remove(ctx, object, other) }},
		{"If-Match on DELETE", true, func() error { return d.remove(ctx, object, etag) }},
		{"If-Match on PUT to an absent object", false, func() error { return put(etag) }},
	} {
		switch err := step.try(); {
		case err != nil && !unmet(err):
			return unsupported(err, step.condition)
		case step.met != (err == nil):
			return errors.Wrap(ErrNoConditions, step.condition)
		}
	}
	return nil
}

// unsupported recognises a server that says outright that it lacks a condition.
func unsupported(err error, condition string) error {
	if response(err).Code == minio.NotImplemented {
		return errors.Wrap(ErrNoConditions, condition)
	}
	return err
}
