package manifest

import (
	stderrors "errors"

	"github.com/pkg/errors"
)

var (
	// ErrInvalid is matched, with errors.Is, by every error that bad input causes.
	ErrInvalid = stderrors.New("invalid input")
	// ErrNoValues is matched by the error for values that are given to a source that takes none.
	ErrNoValues = stderrors.New("values were given, but this source takes none")
)

// Error is one fault in the input. It matches ErrInvalid. Several are joined as by errors.Join, one a line.
type Error struct {
	// Origin is where the fault is, as far as that is known.
	Origin Origin
	// Err is the cause, with its remedy.
	Err error
}

// Error returns "file:line: cause".
func (e *Error) Error() string {
	if e.Origin.File == "" {
		return e.Err.Error()
	}
	return e.Origin.String() + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Is reports whether target is ErrInvalid.
func (e *Error) Is(target error) bool { return target == ErrInvalid }

func invalid(at Origin, format string, args ...any) error {
	return &Error{Origin: at, Err: errors.Errorf(format, args...)}
}

// maxFindings bounds the problems, and the warnings, that are spelled out.
const maxFindings = 100

// findings collects problems and warnings, so that one run reports them all.
type findings struct {
	problems []error
	warnings []string
}

func (f *findings) add(err error) {
	switch {
	case err == nil:
	case len(f.problems) < maxFindings:
		f.problems = append(f.problems, err)
	case len(f.problems) == maxFindings:
		f.problems = append(f.problems, invalid(Origin{}, "and more: only the first %d problems are shown", maxFindings))
	}
}

func (f *findings) failf(at Origin, format string, args ...any) {
	if len(f.problems) <= maxFindings {
		f.add(invalid(at, format, args...))
	}
}

func (f *findings) warn(text string) {
	switch {
	case len(f.warnings) < maxFindings:
		f.warnings = append(f.warnings, text)
	case len(f.warnings) == maxFindings:
		f.warnings = append(f.warnings, "more warnings are not shown")
	}
}

func (f *findings) warnf(at Origin, format string, args ...any) {
	if len(f.warnings) <= maxFindings {
		f.warn(invalid(at, format, args...).Error())
	}
}

func (f *findings) include(other *findings) {
	for _, err := range other.problems {
		f.add(err)
	}
	for _, text := range other.warnings {
		f.warn(text)
	}
}

func (f *findings) err() error {
	if len(f.problems) == 1 {
		return f.problems[0]
	}
	return stderrors.Join(f.problems...)
}
