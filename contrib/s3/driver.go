package s3

import (
	"cmp"
	"context"
	stderrors "errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/pkg/errors"
	"golang.org/x/sync/errgroup"

	"github.com/davit/davit/storage"
)

// parallelReads is as many as the default transport keeps connections for.
const parallelReads = 16

// Driver is a [storage.Driver] on an S3 bucket. It keeps each entry in the object PREFIX/bucket/namespace/name.
type Driver struct {
	client         *minio.Core
	bucket, prefix string
	ownTransport   *http.Transport
	verified       atomic.Bool
}

var _ storage.Driver = (*Driver)(nil)

// Close closes the driver's idle connections, unless they belong to the caller's transport. It returns nil.
func (d *Driver) Close() error {
	if d.ownTransport != nil {
		d.ownTransport.CloseIdleConnections()
	}
	return nil
}

// Get implements [storage.Driver].
func (d *Driver) Get(ctx context.Context, key storage.Key) (storage.Entry, error) {
	if err := key.Validate(); err != nil {
		return storage.Entry{}, err
	}
	e, err := d.read(ctx, d.object(key), key)
	if absent(err) {
		err = storage.ErrNotFound
	}
	return e, d.failure(ctx, err, "read "+key.String())
}

// Put implements [storage.Driver].
func (d *Driver) Put(ctx context.Context, e storage.Entry) (string, error) {
	if err := d.beginWrite(ctx, e.Key); err != nil {
		return "", err
	}
	version, err := "", storage.ErrConflict
	if content := encode(e); len(content) > maxObjectSize {
		err = errors.Errorf("the entry is larger than %d bytes", maxObjectSize)
	} else if e.Version == "" || validETag.MatchString(e.Version) {
		version, err = d.put(ctx, d.object(e.Key), content, e.Version)
	}
	if unmet(err) {
		err = storage.ErrConflict
	}
	return version, d.failure(ctx, err, "write "+e.Key.String())
}

// Delete implements [storage.Driver].
func (d *Driver) Delete(ctx context.Context, key storage.Key, version string) error {
	if err := d.beginWrite(ctx, key); err != nil {
		return err
	}
	action := "delete " + key.String()
	for etag := cmp.Or(version, anyETag); ; {
		if version == "" || validETag.MatchString(version) {
			if err := d.remove(ctx, d.object(key), etag); !unmet(err) {
				return d.failure(ctx, err, action)
			}
		}
		// The answer does not tell an absent object from a changed one, and a server may not know the wildcard.
		now, err := d.Get(ctx, key)
		if err != nil && !errors.Is(err, storage.ErrDamaged) {
			return err
		}
		if version != "" {
			return d.failure(ctx, storage.ErrConflict, action)
		}
		if etag == now.Version {
			return d.failure(ctx, errors.Wrap(ErrNoConditions, "it refused the object's own ETag"), action)
		}
		etag = now.Version
	}
}

func (d *Driver) beginWrite(ctx context.Context, key storage.Key) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return d.verify(ctx)
}

// List implements [storage.Driver]. Unless q.KeysOnly is set, it makes a request for each entry.
func (d *Driver) List(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	entries, err := d.listObjects(ctx, q)
	if err == nil {
		entries, err = d.fill(ctx, entries, q.KeysOnly)
	}
	return entries, d.failure(ctx, err, "list bucket "+url.PathEscape(q.Bucket))
}

// listObjects returns entries that have only a key, whose name is still a segment.
func (d *Driver) listObjects(ctx context.Context, q storage.Query) ([]storage.Entry, error) {
	folder := d.folder(q.Bucket)
	options := minio.ListObjectsOptions{Prefix: folder, Recursive: true}
	if q.Namespace != "" {
		options.Prefix += q.Namespace + "/"
	}
	var entries []storage.Entry
	for info := range d.client.ListObjectsIter(ctx, d.bucket, options) {
		if info.Err != nil {
			return nil, info.Err
		}
		namespace, name, _ := strings.Cut(strings.TrimPrefix(info.Key, folder), "/")
		key := storage.Key{Namespace: namespace, Bucket: q.Bucket, Name: name}
		// What lies deeper belongs to a longer prefix.
		if key.Validate() == nil && (plainSegment.MatchString(name) || hashedSegment.MatchString(name)) {
			entries = append(entries, storage.Entry{Key: key})
		}
	}
	return entries, ctx.Err() // the listing ends without an error when ctx does
}

// fill reads the objects whose data or true name is needed, and drops those that are damaged or were deleted meanwhile.
func (d *Driver) fill(ctx context.Context, entries []storage.Entry, keysOnly bool) ([]storage.Entry, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	damage := make([]error, len(entries))
	var panicked atomic.Pointer[any]
	for i, listed := range entries {
		key := listed.Key
		if keysOnly && !strings.HasPrefix(key.Name, hashedMark) {
			continue
		}
		group.Go(func() (err error) {
			defer func() { // the transport and the credentials may be the caller's
				if v := recover(); v != nil {
					panicked.CompareAndSwap(nil, &v)
					err = context.Canceled
				}
			}()
			entries[i], err = d.read(ctx, d.folder(key.Bucket)+key.Namespace+"/"+key.Name, key)
			if keysOnly {
				entries[i].Data = nil
			}
			if errors.Is(err, storage.ErrDamaged) && !keysOnly {
				damage[i] = err
			}
			if absent(err) || errors.Is(err, storage.ErrDamaged) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		if v := panicked.Load(); v != nil {
			panic(*v)
		}
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e storage.Entry) bool { return e.Key == storage.Key{} }), stderrors.Join(damage...)
}
