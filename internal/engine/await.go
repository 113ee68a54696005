package engine

import (
	"context"
	"slices"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/rollout"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func targets(tasks []*task) (all []wait.Target) {
	for _, t := range tasks {
		if t.Live != nil {
			all = append(all, wait.Written(t.Ref, t.Live))
		}
	}
	return all
}

// awaitEstablished waits for new CRDs even with waiting off, and by the default check whatever the caller's.
func (j *job) awaitEstablished(ctx context.Context, tasks []*task) error {
	crds := plan.Filter(tasks, func(t *task) bool { return t.Is(object.CRD) && t.done && !t.Modifies() })
	if len(crds) == 0 {
		return nil
	}
	return wait.New(j.api.Cluster).Ready(ctx, targets(crds)...)
}

// awaitKind waits until discovery has a kind that arrives in this run. It lags behind a CRD's being established.
func (j *job) awaitKind(ctx context.Context, t *task) error {
	if t.Want.Unserved == "" {
		return nil
	}
	return retry.While(ctx, func(err error) bool { return !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err) }, func() error {
		resource, err := j.api.Cluster.Resource(ctx, t.Ref.GroupKind(), t.Version())
		if err != nil {
			return err
		}
		if t.Resource = resource; !resource.Namespaced {
			t.Ref.Namespace = ""
		}
		return nil
	})
}

// awaitReady waits if waiting is on. First it helps StatefulSets past the pods of a revision that is being abandoned.
func (j *job) awaitReady(ctx context.Context, tasks []*task, extra ...wait.Option) error {
	tasks = plan.Filter(tasks, func(t *task) bool { return t.Live != nil && !t.Want.Home })
	if !j.Wait || len(tasks) == 0 {
		return nil
	}
	stuck := plan.Filter(tasks, func(t *task) bool {
		return t.Is(object.StatefulSet) && (j.plan.Operation == release.OperationRollback || t.Entry.Digest == "") && (t.Modifies() || t.Doubt || t.Orphan)
	})
	if err := j.each(ctx, stuck, func(t *task) error {
		err := j.api.Fenced(ctx, func(ctx context.Context) error {
			deleted, err := rollout.Unstick(ctx, j.api.Cluster.Typed(), t.Ref.Namespace, t.Ref.Name)
			for _, pod := range deleted {
				j.Warn(ctx, "%s: deleted pod %s, which was stuck on an abandoned revision", t.Ref, pod)
			}
			return err
		})
		if apierrors.IsForbidden(err) {
			j.Warn(ctx, "%s: cannot look for stuck pods: %v", t.Ref, err)
			return nil
		}
		return err
	}); err != nil {
		return err
	}
	return j.ready(ctx, tasks, extra...)
}

func (j *job) ready(ctx context.Context, tasks []*task, extra ...wait.Option) error {
	err := j.Waiter(ctx, j.api.Cluster, extra...).Ready(ctx, targets(tasks)...)
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	// The error quotes pods' logs, and pods know the live values, which for these are not the manifest's.
	var secrets []kube.Ref
	for _, t := range slices.Concat(j.wanted, j.hooks()) {
		if t.Live != nil && (t.Want.CreateOnly || t.Want.HasPlaceholder()) {
			secrets = append(secrets, t.Ref)
		}
	}
	const lastLook = 5 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLook)
	defer cancel()
	j.api.LearnSecrets(ctx, secrets)
	j.screenLogs(ctx, tasks, err)
	return err
}

// awaitGone waits for the objects that are being deleted, and then notes them as absent.
func (j *job) awaitGone(ctx context.Context, tasks []*task) error {
	tasks = plan.Filter(tasks, func(t *task) bool { return t.Live != nil && t.Action != release.ActionKeep })
	if len(tasks) == 0 {
		return nil
	}
	if err := j.Waiter(ctx, j.api.Cluster).Gone(ctx, targets(tasks)...); err != nil {
		return err
	}
	for _, t := range tasks {
		t.Live = nil
	}
	return nil
}
