package rollback

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/rollout"
	"github.com/davit/davit/wait"
)

func (u *undo) await(ctx context.Context) error {
	if err := u.unstick(ctx); err != nil {
		return err
	}
	return u.Waiter(ctx, u.engine.API.Cluster).Ready(ctx, wait.Written(u.ref, u.live))
}

func (u *undo) unstick(ctx context.Context) error {
	if u.ref.Kind != kindStatefulSet {
		return nil
	}
	deleted, err := rollout.Unstick(ctx, u.engine.API.Cluster.Typed(), u.ref.Namespace, u.ref.Name)
	for _, pod := range deleted {
		u.warn(ctx, "deleted pod %s, which was stuck on an abandoned revision", pod)
	}
	if apierrors.IsForbidden(err) {
		u.warn(ctx, "cannot remove stuck pods: %v", err)
		return nil
	}
	return err
}
