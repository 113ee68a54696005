// Package errs makes the errors that callers test for with errors.Is.
package errs

import (
	"github.com/pkg/errors"

	"github.com/davit/davit/release"
)

// Tag returns err, with its text unchanged, as an error that also matches kind.
func Tag(kind, err error) error { return &tagged{kind: kind, error: err} }

type tagged struct {
	error
	kind error
}

func (t *tagged) Unwrap() error        { return t.error }
func (t *tagged) Is(target error) bool { return target == t.kind }

// New returns an error with that text that matches kind.
func New(kind error, format string, args ...any) error {
	return Tag(kind, errors.Errorf(format, args...))
}

// Invalid returns an error that matches release.ErrInvalid.
func Invalid(format string, args ...any) error { return New(release.ErrInvalid, format, args...) }

// NoRelease returns the error for a release that has no record.
func NoRelease(key release.Key) error {
	return New(release.ErrNotFound, "there is no release %s in namespace %s", key.Name, key.Namespace)
}
