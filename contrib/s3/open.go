// Package s3 keeps davit's records in an S3 bucket, on any server that honours conditional writes and deletes.
//
// Records hold the Secrets of a release: consider [storage.Encrypted].
package s3

import (
	"context"
	"net/http"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

// Option configures a driver.
type Option func(*options)

type options struct {
	credentials *credentials.Credentials
	transport   http.RoundTripper
}

// WithCredentials signs requests with c, whatever the URL and the environment say. It is the way to use an
// instance's or a pod's role.
func WithCredentials(c *credentials.Credentials) Option {
	return func(o *options) { o.credentials = c }
}

// WithTransport sends requests through t, for instance to trust a private certificate authority.
func WithTransport(t http.RoundTripper) Option {
	return func(o *options) { o.transport = t }
}

// Open connects to s3://[ACCESS_KEY:SECRET_KEY@]BUCKET/PREFIX. The bucket must exist. Drivers with different
// prefixes never see each other's entries. The URL takes these parameters:
//
//	endpoint    the server; else $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL or Amazon S3
//	region      else $AWS_REGION, $AWS_DEFAULT_REGION or what the server says
//	plain-http  true for no TLS, like an endpoint that starts with http://
//
// Credentials come from [WithCredentials], the URL, the AWS environment variables or the AWS credentials file,
// in that order. No error holds the secret key.
//
// Open tries the server's conditions on a temporary object, and fails with [ErrNoConditions] if one is ignored.
// If it may not write, that waits until the first write. The caller closes the driver.
func Open(ctx context.Context, url string, opts ...Option) (*Driver, error) {
	l, err := parseURL(url)
	if err != nil {
		return nil, errors.Wrap(err, "invalid S3 URL")
	}
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	d, err := newDriver(l, o)
	if err != nil {
		return nil, errors.Wrap(err, "S3")
	}
	if err := d.check(ctx); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// check reads before it writes, because some servers create a missing bucket on the first write.
func (d *Driver) check(ctx context.Context) error {
	_, err := d.listObjects(ctx, storage.Query{Bucket: "probe"})
	if response(err).Region != "" {
		// Without the right to ask for a bucket's region, the client learns it only from a refusal.
		_, err = d.listObjects(ctx, storage.Query{Bucket: "probe"})
	}
	if r := response(err); r.Region != "" && r.StatusCode == http.StatusMovedPermanently {
		err = errors.Wrapf(err, "the bucket is in the region %q", r.Region)
	}
	if err != nil {
		return d.failure(ctx, err, "list")
	}
	if err := d.verify(ctx); response(err).Code != minio.AccessDenied {
		return err
	}
	return nil
}

func newDriver(l location, o options) (d *Driver, err error) {
	d = &Driver{bucket: l.bucket, prefix: l.prefix}
	if o.credentials == nil {
		if o.credentials, err = findCredentials(l.user); err != nil {
			return nil, err
		}
	}
	if o.transport == nil {
		if d.ownTransport, err = minio.DefaultTransport(l.secure); err != nil {
			return nil, err
		}
		o.transport = d.ownTransport
	}
	d.client, err = minio.NewCore(l.host, &minio.Options{
		Creds: o.credentials, Secure: l.secure, Region: l.region, Transport: transport{o.transport},
		// A write that was repeated here would report a conflict with its own first attempt.
		MaxRetries: 1,
	})
	return d, err
}
