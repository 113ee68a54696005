package release

import (
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/kube"
)

// Errors of a run with tests, to test for with errors.Is.
var (
	// ErrTestFailed means that one of the release's tests did not pass.
	ErrTestFailed = errors.New("a test failed")
	// ErrTestsNotRecorded means that the revision was stored without its tests, by an earlier version of davit.
	ErrTestsNotRecorded = errors.New("the revision was stored without its tests")
)

// TestOutcome is what became of a test.
type TestOutcome string

// The outcomes.
const (
	// TestPassed is a Job or Pod that succeeded, or another object that was created.
	TestPassed TestOutcome = "passed"
	// TestFailed is a test that failed, timed out or could not be created.
	TestFailed TestOutcome = "failed"
	// TestNotRun is a test in a dry run, or after a failure.
	TestNotRun TestOutcome = "not-run"
)

// TestResult is about one object of a release's tests.
type TestResult struct {
	Ref      kube.Ref    `json:"ref"`
	Outcome  TestOutcome `json:"outcome"`
	Started  time.Time   `json:"started,omitzero"`
	Finished time.Time   `json:"finished,omitzero"`
}
