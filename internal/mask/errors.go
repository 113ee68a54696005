package mask

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// Error returns err with known values hidden in what the server and the pods said, also in the errors that a caller
// can unwrap. davit's own words, such as the names of objects, stay readable, but for marked values.
// err itself is never changed.
func (m *Masker) Error(err error) error {
	return cmp.Or(m.withoutMarked(err, m.changed(err)), err)
}

// changed returns nil if there is nothing to hide in err.
func (m *Masker) changed(err error) error {
	var inner []error
	switch e := err.(type) { //nolint:errorlint // a walk over the whole tree
	case *apierrors.StatusError:
		status := e.ErrStatus.DeepCopy()
		if status.Message = m.Text(status.Message); status.Details != nil {
			for i, c := range status.Details.Causes {
				status.Details.Causes[i].Message = m.Text(c.Message)
			}
		}
		if !reflect.DeepEqual(*status, e.ErrStatus) {
			return &apierrors.StatusError{ErrStatus: *status}
		}
	case *wait.Error:
		if masked := (&wait.Error{Statuses: m.Statuses(e.Statuses), Err: m.Error(e.Err)}); !reflect.DeepEqual(masked, e) {
			return masked
		}
	case *release.ObjectError:
		if cause := m.withoutMarked(e.Err, m.changed(e.Err)); cause != nil {
			return &release.ObjectError{Ref: e.Ref, Origin: e.Origin, Err: cause}
		}
	case *release.RollbackError:
		if cause, failure := m.changed(e.Err), m.changed(e.RollbackErr); cause != nil || failure != nil {
			return &release.RollbackError{Err: cmp.Or(cause, e.Err), Revision: e.Revision, RollbackErr: cmp.Or(failure, e.RollbackErr)}
		}
	case interface{ Unwrap() []error }:
		inner = e.Unwrap()
	case interface{ Unwrap() error }:
		inner = []error{e.Unwrap()}
	}
	var out *wrapper
	for i, was := range inner {
		if is := m.changed(was); is != nil {
			out = cmp.Or(out, &wrapper{text: err.Error(), inner: slices.Clone(inner), original: err})
			out.text, out.inner[i] = strings.ReplaceAll(out.text, was.Error(), is.Error()), is
		}
	}
	if out == nil {
		return nil
	}
	return out
}

// wrapper stands for an error around masked ones. It matches what the original did, which it never gives away.
type wrapper struct {
	text     string
	inner    []error
	original error
}

func (w *wrapper) Error() string        { return w.text }
func (w *wrapper) Unwrap() []error      { return w.inner }
func (w *wrapper) Is(target error) bool { return errors.Is(w.original, target) }

// Statuses returns a copy of statuses with known values hidden.
func (m *Masker) Statuses(statuses []wait.Status) []wait.Status {
	return mapped(statuses, func(s wait.Status) wait.Status {
		s.Message, s.Causes = m.Text(s.Message), mapped(s.Causes, func(c wait.Cause) wait.Cause {
			c.Message, c.Events, c.Log = m.Text(c.Message), mapped(c.Events, m.Text), mapped(c.Log, m.Text)
			return c
		})
		return s
	})
}
