package podlog

import (
	"context"
	"slices"
	"strings"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

// Screen hides, in the logs that the statuses quote, the Secrets that those pods use. If it cannot, the logs are left
// out. find returns the object that a status is about.
func (s *Secrets) Screen(ctx context.Context, statuses []wait.Status, find func(kube.Ref) (fields.Tree, error)) {
	for _, status := range statuses {
		if !slices.ContainsFunc(status.Causes, func(c wait.Cause) bool { return len(c.Log) > 0 }) {
			continue
		}
		obj, err := find(status.Ref)
		if err == nil {
			err = s.Learn(ctx, status.Ref.Namespace, podspec.Spec(obj))
		}
		scrubber := s.API.Mask.Scrubber()
		for i := range status.Causes {
			switch c := &status.Causes[i]; {
			case len(c.Log) == 0:
			case err != nil: // the message may be the end of the log too
				c.Message, c.Log = "its output is left out: "+err.Error(), nil
			default:
				c.Message, c.Log = scrubber.Text(c.Message), strings.Split(scrubber.Excerpt(strings.Join(c.Log, "\n")), "\n")
			}
		}
	}
}
