package engine

import (
	"context"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
)

// growClaims raises the requests of a StatefulSet's claims, before that is replaced. It does not wait for the volumes:
// some grow only when their pod next starts.
func (j *job) growClaims(ctx context.Context, t *task) error {
	began := time.Now()
	// A class or a quota that this run has changed takes a moment to count.
	again := func(err error) bool {
		return time.Since(began) < apiserver.SettleTime && (apierrors.IsConflict(err) || len(apiserver.RefusalOf(err).By) > 0)
	}
	return retry.While(ctx, again, func() error {
		due, err := j.plan.Resurvey(ctx, j.env, t.Step)
		if err != nil {
			return errors.Wrap(err, "looking for the claims that have to grow")
		}
		t.Carried = due.Carried
		for _, claim := range due.Claims {
			if _, err := j.api.Patch(ctx, claim.Resource, claim.Ref, claim.Growth(j.plan.Manager, claim.Live.ResourceVersion)); err != nil {
				return errors.Wrapf(err, "growing claim %s", claim.Ref.Name)
			}
			began = time.Now()
			j.wrote.Store(true)
			j.Emit(ctx, release.Event{Type: release.EventObject, Ref: claim.Ref, Action: claim.Action})
		}
		return nil
	})
}
