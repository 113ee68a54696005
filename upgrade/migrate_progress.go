package upgrade

import (
	"context"
	"encoding/json"
	stderrors "errors"
	"fmt"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// annotationFailures, on the backup, holds the failures that StartOnErrors has let the migration go on from.
const annotationFailures = "davit.dev/migration-failures"

// recordedFailures is the stored form of those. It has to fit in the backup's head.
type recordedFailures struct {
	Count int               `json:"count"`
	First []recordedFailure `json:"first"`
}

type recordedFailure struct {
	Ref    kube.Ref `json:"ref"`
	Reason string   `json:"reason"`
}

// recordStep writes the failures with the step that tolerated them, since no later call restores those objects again.
func (r *migrating) recordStep(ctx context.Context, step MigrationStep) error {
	marks := map[string]string{annotationStep: string(step)}
	if step == MigrationRestored && r.tolerated != nil {
		const mostFailures, longestReason = 100, 300
		failures := release.ObjectErrors(r.tolerated)
		recorded := recordedFailures{Count: len(failures)}
		for _, f := range failures[:min(len(failures), mostFailures)] {
			recorded.First = append(recorded.First, recordedFailure{f.Ref, fmt.Sprintf("%.*s", longestReason, f.Err)})
		}
		data, err := json.Marshal(recorded)
		if err != nil {
			return err
		}
		marks[annotationFailures] = string(data)
	}
	return r.Backup.Annotate(ctx, marks, opt.All(r.shared))
}

// recordedStep refuses a backup that is not this migration's, which may be the only copy of something else.
// It takes up the failures that an earlier call has recorded.
func (r *migrating) recordedStep(ctx context.Context) (MigrationStep, error) {
	info, err := r.Backup.Info(ctx)
	switch {
	case errors.Is(err, release.ErrNotFound):
		return MigrationNotStarted, nil
	case err != nil:
		return "", err
	case info.Annotations[annotationMigration] != r.key.String() || info.Annotations[annotationStep] == "":
		return "", errs.New(release.ErrExists, "backup %s exists, and is not of this migration: use another name", r.Backup.Key())
	}
	r.tolerated = failuresIn(info.Annotations[annotationFailures])
	return MigrationStep(info.Annotations[annotationStep]), nil
}

func failuresIn(annotation string) error {
	if annotation == "" {
		return nil
	}
	var recorded recordedFailures
	if err := json.Unmarshal([]byte(annotation), &recorded); err != nil {
		return errors.Wrap(release.ErrDamaged, "some objects were not restored, and the record of which cannot be read")
	}
	var all []error
	for _, f := range recorded.First {
		all = append(all, &release.ObjectError{Ref: f.Ref, Err: errors.New(f.Reason)})
	}
	if more := recorded.Count - len(all); more > 0 {
		all = append(all, errors.Errorf("and %d more", more))
	}
	return errors.WithMessage(stderrors.Join(all...), "an earlier call did not restore every object")
}
