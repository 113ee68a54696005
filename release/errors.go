package release

import (
	"fmt"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/storage"
)

// Errors to test for with errors.Is.
var (
	// ErrNotFound means that there is no such release, revision or backup.
	ErrNotFound = errors.New("not found")
	// ErrExists means that the release is installed with another rendering, or that the backup exists.
	ErrExists = errors.New("already exists")
	// ErrInvalid means that the input was refused: a name, an option, a manifest or an object.
	ErrInvalid = manifest.ErrInvalid
	// ErrOwnership means that an object, or the release itself, belongs to someone else.
	ErrOwnership = errors.New("owned by someone else")
	// ErrImmutable means that an object can only be changed by recreating it.
	ErrImmutable = errors.New("an immutable field would change")
	// ErrConflict means that another manager holds a field, and conflicts are not to be forced.
	ErrConflict = errors.New("field conflict")
	// ErrPlanChanged means that the plan is not the one that was reviewed.
	ErrPlanChanged = errors.New("the plan has changed")
	// ErrVersion means that the source's version may not follow the installed one.
	ErrVersion = errors.New("the version is refused")
	// ErrOtherCluster means that records, or a saved plan, are about another cluster than the client's.
	ErrOtherCluster = errors.New("it is about another cluster")
	// ErrLockLost means that the run could not keep its lock. It has stopped, and recorded no outcome.
	ErrLockLost = errors.New("the lock was lost")
	// ErrDamaged means that part of a record is missing or corrupt.
	ErrDamaged = storage.ErrDamaged
	// ErrNewerFormat means that a record was written by a later version of davit.
	ErrNewerFormat = errors.New("the record was written by a newer version of davit")
)

// LockedError means that another run held the lock for as long as this one could wait.
type LockedError struct {
	Key Key
	// Holder names the host and process.
	Holder    string
	Operation Operation
	// Since is by the holder's clock.
	Since time.Time
}

func (e *LockedError) Error() string {
	return fmt.Sprintf("%s is locked by %s (%s, since %s)", e.Key, e.Holder, e.Operation, e.Since.Format(time.RFC3339))
}

// ObjectError is a failure that concerns one object. An error may hold several: see ObjectErrors.
type ObjectError struct {
	Ref    kube.Ref
	Origin manifest.Origin
	Err    error
}

func (e *ObjectError) Error() string {
	if e.Origin.File == "" {
		return fmt.Sprintf("%s: %v", e.Ref, e.Err)
	}
	return fmt.Sprintf("%s (%s): %v", e.Ref, e.Origin, e.Err)
}

// Unwrap returns the cause.
func (e *ObjectError) Unwrap() error { return e.Err }

// ObjectErrors returns every ObjectError within err.
func ObjectErrors(err error) []*ObjectError {
	switch e := err.(type) { //nolint:errorlint // this is the walk that errors.As makes, for all matches
	case *ObjectError:
		return []*ObjectError{e}
	case interface{ Unwrap() error }:
		return ObjectErrors(e.Unwrap())
	case interface{ Unwrap() []error }:
		var all []*ObjectError
		for _, inner := range e.Unwrap() {
			all = append(all, ObjectErrors(inner)...)
		}
		return all
	}
	return nil
}

// RollbackError means that an atomic run failed and that davit then tried to undo it.
type RollbackError struct {
	// Err is why the run failed.
	Err error
	// Revision is the one returned to, or 0 if a first install was removed.
	Revision int
	// RollbackErr is nil if the run was undone.
	RollbackErr error
}

func (e *RollbackError) Error() string {
	switch {
	case e.RollbackErr != nil && e.Revision == 0:
		return fmt.Sprintf("%v\nremoving what the install created failed too: %v", e.Err, e.RollbackErr)
	case e.RollbackErr != nil:
		return fmt.Sprintf("%v\nthe rollback to revision %d failed too: %v", e.Err, e.Revision, e.RollbackErr)
	case e.Revision == 0:
		return fmt.Sprintf("%v\nwhat the install created was removed", e.Err)
	}
	return fmt.Sprintf("%v\nrolled back to revision %d", e.Err, e.Revision)
}

// Unwrap returns both errors.
func (e *RollbackError) Unwrap() []error {
	if e.RollbackErr == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.RollbackErr}
}
