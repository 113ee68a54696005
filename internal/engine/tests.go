package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Test runs the tests of the newest revision. It changes nothing of the release, so it is open to others than the
// owner, and trims no history.
func (e *Engine) Test(ctx context.Context, key release.Key, s opt.Settings) (*release.Result, error) {
	s.OverwriteOwner, s.MaxHistory = true, 0
	return e.Run(ctx, Request{Key: key, Operation: release.OperationTest, Settings: s, Choose: func(state record.Release) (plan.Target, error) {
		switch newest := state.Newest(); {
		case state.Current() == nil:
			return plan.Target{}, errs.NoRelease(key)
		case newest.Operation != string(release.OperationUninstall):
			return plan.Target{Operation: release.OperationTest, Stored: newest}, nil
		case state.Installed() == nil:
			return plan.Target{}, errs.New(release.ErrNotFound, "the release is partly uninstalled")
		}
		return plan.Target{Operation: release.OperationTest, Stored: state.Installed()}, nil
	}})
}

func (t *task) isTest() bool { return t.Phase == manifest.Test }

func (j *job) tests() []*task { return plan.Filter(j.post, (*task).isTest) }

func (j *job) runTests(ctx context.Context) error {
	tests := j.tests()
	if len(tests) == 0 {
		return nil
	}
	defer j.wrote.Store(j.wrote.Load()) // a test is no change
	err := j.runHooks(ctx, tests)
	if !errors.Is(err, context.Canceled) && slices.ContainsFunc(tests, func(t *task) bool { return t.ran.Outcome == release.TestFailed }) {
		return errs.Tag(release.ErrTestFailed, err)
	}
	return err
}

func (j *job) testResults() (results []release.TestResult) {
	for _, t := range j.tests() {
		result := t.ran
		result.Ref, result.Outcome = t.Ref, cmp.Or(result.Outcome, release.TestNotRun)
		results = append(results, result)
	}
	return results
}
