package rollback

import (
	"context"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/rollout"
	"github.com/davit/davit/wait"
)

const deadlineExceeded = "ProgressDeadlineExceeded"

func (u *undo) await(ctx context.Context) error {
	if err := u.unstick(ctx); err != nil {
		return err
	}
	waiter := u.Waiter(ctx, u.engine.Cluster())
	return retry.While(ctx, func(err error) bool { return u.abandonedDeadline(ctx, err) }, func() error {
		return waiter.Ready(ctx, wait.Written(u.ref, u.live))
	})
}

func (u *undo) unstick(ctx context.Context) error {
	if u.ref.Kind != kindStatefulSet {
		return nil
	}
	deleted, err := rollout.Unstick(ctx, u.engine.Cluster().Typed(), u.ref.Namespace, u.ref.Name)
	for _, pod := range deleted {
		u.warn(ctx, "deleted pod %s, which was stuck on an abandoned revision", pod)
	}
	if apierrors.IsForbidden(err) {
		u.warn(ctx, "cannot remove stuck pods: %v", err)
		return nil
	}
	return err
}

// abandonedDeadline reports whether a wait failed on the progress deadline of the rollout that was undone, which
// the controller clears only once it sees progress. The waiter tells so from managedFields, but an undo that
// only removes fields leaves no trace there.
func (u *undo) abandonedDeadline(ctx context.Context, err error) bool {
	var failure *wait.Error
	before := deadlinePassed(u.live)
	if !u.result.Changed || before == "" || !errors.Is(err, wait.ErrFailed) || !errors.As(err, &failure) ||
		len(failure.Statuses) == 0 || !strings.HasPrefix(failure.Statuses[0].Message, deadlineExceeded) {
		return false
	}
	live, err := u.get(ctx)
	return err == nil && (deadlinePassed(live) == before || deadlinePassed(live) == "")
}

// deadlinePassed returns the time at which a Deployment's controller gave up on it, or "".
func deadlinePassed(live *unstructured.Unstructured) string {
	conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
	for _, c := range conditions {
		if c, _ := c.(map[string]any); c["reason"] == deadlineExceeded {
			at, _ := c["lastUpdateTime"].(string)
			return at
		}
	}
	return ""
}
