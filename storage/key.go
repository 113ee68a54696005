package storage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/util/validation"
)

// String returns namespace/bucket/name. Each part is escaped like a segment of a URL's path, so different
// keys give different strings, and none holds a control character.
func (k Key) String() string {
	return url.PathEscape(k.Namespace) + "/" + url.PathEscape(k.Bucket) + "/" + url.PathEscape(k.Name)
}

// Validate returns an error if k cannot name an entry. Drivers call it before they use a key.
func (k Key) Validate() error {
	if k.Namespace == "" || k.Bucket == "" || k.Name == "" {
		return errors.Errorf("invalid key %s: it needs a namespace, a bucket and a name", k)
	}
	return validateNamespace(k.Namespace)
}

// Validate returns an error if q cannot select entries. Drivers call it before they use a query.
func (q Query) Validate() error {
	if q.Bucket == "" {
		return errors.New("invalid query: it needs a bucket")
	}
	if q.Namespace == "" {
		return nil
	}
	return validateNamespace(q.Namespace)
}

func validateNamespace(name string) error {
	if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
		return errors.Errorf("invalid namespace %q: %s", name, strings.Join(faults, "; "))
	}
	return nil
}

// begin returns the reason, if any, why a call about a key or a query must not start.
func begin(ctx context.Context, subject interface{ Validate() error }) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return subject.Validate()
}

// parseKey is the inverse of [Key.String].
func parseKey(s string) (Key, bool) {
	parts := strings.Split(s, "/")
	if len(parts) != 3 {
		return Key{}, false
	}
	bucket, name, ok := unescapePair(parts[1], parts[2])
	key := Key{Namespace: parts[0], Bucket: bucket, Name: name}
	return key, ok && key.Validate() == nil
}

func unescapePair(a, b string) (string, string, bool) {
	a, errA := url.PathUnescape(a)
	b, errB := url.PathUnescape(b)
	return a, b, errA == nil && errB == nil
}

// plain reports whether s is a lower-case DNS name of at most limit bytes, which is safe in any name or path.
func plain(s string, limit int) bool {
	return len(s) <= limit && len(validation.IsDNS1123Subdomain(s)) == 0
}

// digest stands in for text that is not plain. Its 224 bits fit a label's value.
func digest(s string) string {
	sum := sha256.Sum224([]byte(s))
	return hex.EncodeToString(sum[:])
}

func notFound(key Key) error { return errors.Wrap(ErrNotFound, key.String()) }
func conflict(key Key) error { return errors.Wrap(ErrConflict, key.String()) }

// mark returns an error that is both sentinel and cause.
func mark(sentinel, cause error) error { return fmt.Errorf("%w: %w", sentinel, cause) }
