package plan

import (
	"context"

	"github.com/davit/davit/internal/object"
)

// inspectJob lets a finished Job or Pod be replaced, and gives one that failed in an earlier attempt another go:
// otherwise running the same call again could never succeed.
func (j *judge) inspectJob(ctx context.Context, s *step) error {
	live, err := j.whole(ctx, s)
	failed, finished := object.Ended(live)
	if s.MayRecreate = s.MayRecreate || finished; failed && s.Entry.Digest == "" && !j.target.Observe {
		return j.recreate(ctx, s, "it failed in an earlier attempt")
	}
	return err
}
