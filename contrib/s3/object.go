package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io"
	"net/url"
	"regexp"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/pkg/errors"

	"github.com/davit/davit/storage"
)

const (
	// objectFormat starts an object. A nonce and the entry's escaped name follow on the same line.
	objectFormat = "davit-object-1"
	// maxObjectSize bounds what a stray object can make the driver read.
	maxObjectSize = 16 << 20
	hashedMark    = "_"
	anyETag       = "*"
)

var (
	plainSegment  = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,99}$`)
	hashedSegment = regexp.MustCompile(`^_[0-9a-f]{64}$`)
	laterFormat   = regexp.MustCompile(`^davit-object-([2-9]|[1-9][0-9]+) `)
	// validETag admits nothing that If-Match reads as a wildcard or a list.
	validETag = regexp.MustCompile(`^[\w.:+=/-]+$`)
)

// segment returns a part of an object's name for any text. Servers differ in what they make of odd names.
func segment(s string) string {
	if plainSegment.MatchString(s) {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return hashedMark + hex.EncodeToString(sum[:])
}

func (d *Driver) folder(bucket string) string { return d.prefix + segment(bucket) + "/" }

func (d *Driver) object(key storage.Key) string {
	return d.folder(key.Bucket) + key.Namespace + "/" + segment(key.Name)
}

// encode adds a nonce. An ETag follows the content, so only with that can it serve as a version that never repeats.
func encode(e storage.Entry) []byte {
	return append([]byte(objectFormat+" "+rand.Text()+" "+url.PathEscape(e.Key.Name)+"\n"), e.Data...)
}

// read returns the entry in an object that belongs to the namespace and the bucket of key.
func (d *Driver) read(ctx context.Context, object string, key storage.Key) (storage.Entry, error) {
	body, info, _, err := d.client.GetObject(ctx, d.bucket, object, minio.GetObjectOptions{})
	if err != nil {
		return storage.Entry{}, err
	}
	defer func() { _ = body.Close() }()
	content, err := io.ReadAll(io.LimitReader(body, maxObjectSize+1))
	if err != nil {
		return storage.Entry{}, err
	}
	header, data, _ := bytes.Cut(content, []byte("\n"))
	fields := strings.SplitN(string(header), " ", 3)
	if laterFormat.Match(header) {
		return storage.Entry{}, errors.Errorf("the object %q is of a newer format: if no newer davit uses the bucket, it is damaged and can be deleted", object)
	}
	garbled := storage.Entry{Version: info.ETag}
	if len(fields) != 3 || fields[0] != objectFormat || len(content) > maxObjectSize {
		return garbled, errors.Wrapf(storage.ErrDamaged, "the object %q is not a davit entry", object)
	}
	if key.Name, err = url.PathUnescape(fields[2]); err != nil || d.object(key) != object {
		return garbled, errors.Wrapf(storage.ErrDamaged, "the object %q holds another entry than its name says", object)
	}
	return storage.Entry{Key: key, Data: data, Version: info.ETag}, checkETag(info.ETag)
}

// put replaces the object that has etag, or creates it if etag is empty.
func (d *Driver) put(ctx context.Context, object string, content []byte, etag string) (string, error) {
	// The whole body's hash is signed, in place of a signature for each piece.
	options, sum := minio.PutObjectOptions{DisableContentSha256: true}, sha256.Sum256(content)
	if etag == "" {
		options.SetMatchETagExcept(anyETag)
	} else {
		options.SetMatchETag(etag)
	}
	// A bucket with Object Lock refuses a put that has no checksum header, and Content-MD5 is the one that all servers know.
	md5Sum := md5.Sum(content)
	info, err := d.client.PutObject(ctx, d.bucket, object, bytes.NewReader(content), int64(len(content)),
		base64.StdEncoding.EncodeToString(md5Sum[:]), hex.EncodeToString(sum[:]), options)
	if err != nil {
		return "", err
	}
	return info.ETag, checkETag(info.ETag)
}

func (d *Driver) remove(ctx context.Context, object, etag string) error {
	return d.client.RemoveObject(withDeleteCondition(ctx, etag), d.bucket, object, minio.RemoveObjectOptions{})
}

func checkETag(etag string) error {
	if !validETag.MatchString(etag) {
		return errors.Wrapf(ErrNoConditions, "unusable ETag %q", etag)
	}
	return nil
}
