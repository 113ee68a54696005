package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
)

// migrateStored rewrites a CRD's resources in its new storage version, and only then says that none is stored in the
// old ones. Each step can be repeated, so the next run finishes what a kill cuts short.
func (j *job) migrateStored(ctx context.Context, t *task) error {
	m := t.Migration
	if m.Versions != nil {
		if err := j.patch(ctx, t, apiserver.Merge(j.plan.Manager, fields.Tree{"metadata": fields.Tree{"uid": t.Live.UID}, "spec": fields.Tree{"versions": m.Versions}})); err != nil {
			return errors.Wrap(err, "changing its storage version")
		}
	}
	// Until the server has taken in a new storage version, a rewrite does nothing. One that changes a resource shows that it has.
	began, errIdle := time.Now(), errors.New("no resource has changed")
	again := func(err error) bool {
		return time.Since(began) < apiserver.SettleTime && (errors.Is(err, errIdle) || plan.Lagging(err, true))
	}
	err := retry.While(ctx, again, func() error {
		total, changed, err := j.rewrite(ctx, m.To, nil)
		if err == nil && m.Versions != nil && total > 0 && changed == 0 {
			return errIdle
		}
		return err
	})
	if err == nil || errors.Is(err, errIdle) {
		_, _, err = j.rewrite(ctx, m.To, m.From)
	}
	if err != nil {
		return errors.Wrapf(err, "rewriting its resources as %s", m.To.Version)
	}
	stored := fields.Tree{"metadata": fields.Tree{"uid": t.Live.UID}, "status": fields.Tree{"storedVersions": []string{m.To.Version}}}
	if err := j.patch(ctx, t, apiserver.Merge(j.plan.Manager, stored).Of("status")); err != nil {
		return errors.Wrap(err, "changing its stored versions")
	}
	t.Migration = nil
	return nil
}

// rewrite has the server store each resource again, with the entries in its managedFields out of the stale versions.
func (j *job) rewrite(ctx context.Context, resource kube.Resource, stale []string) (total int, changed int64, err error) {
	var refs []kube.Ref
	if err := j.api.Each(ctx, resource, "", func(live *unstructured.Unstructured) { refs = append(refs, kube.RefOf(live)) }); err != nil {
		return 0, 0, err
	}
	var count atomic.Int64
	err = parallel.Each(ctx, j.api.Limit(), refs, func(ref kube.Ref) error {
		wrote, err := j.api.EditMeta(ctx, resource, ref, j.plan.Manager, func(live *object.Meta) fields.Tree {
			if len(stale) == 0 || len(live.ManagedFields) == 0 {
				return fields.Tree{}
			}
			return fields.Tree{"managedFields": fields.Restamp(live.ManagedFields, stale, resource.GroupVersion())}
		})
		if wrote {
			count.Add(1)
		} else if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Wrap(err, ref.String())
	})
	return len(refs), count.Load(), err
}
