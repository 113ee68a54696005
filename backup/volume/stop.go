package volume

import (
	"cmp"
	"context"
	stderrors "errors"
	"maps"
	"slices"
	"time"

	"github.com/pkg/errors"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/hold"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const (
	// restTime is how long workloads must have stayed stopped before their claims are touched. An operator that is going
	// to scale one back mostly does so at once.
	restTime  = 2 * time.Second
	lookEvery = 500 * time.Millisecond
)

// stoppage is a workload as it was once it had been stopped.
type stoppage struct {
	*user
	site *site
}

// stoppable returns the workloads of a claim, or why they cannot be held stopped.
func (c *call) stoppable(claim kube.Ref) (users, error) {
	s := c.sites[claim.Namespace]
	workloads, err := s.users.stoppable(claim, c.IdleOwners)
	return workloads, cmp.Or(s.unseen, err)
}

// stop returns once no pod has any of the claims. It goes in one order, so that two runs cannot wait for each other.
func (c *call) stop(ctx context.Context, claims []kube.Ref) error {
	byRef := map[kube.Ref]*user{}
	for _, claim := range claims {
		workloads, err := c.stoppable(claim)
		if err != nil {
			return about(claim, err)
		}
		for _, u := range workloads {
			byRef[u.ref] = u
		}
	}
	rested := time.Now()
	for _, ref := range slices.SortedFunc(maps.Keys(byRef), kube.Ref.Compare) {
		was, s := byRef[ref], c.sites[ref.Namespace]
		c.stopped[ref] = &stoppage{was, s} // first, since a write that fails may have landed
		live, err := s.run.Stop(ctx, ref)
		if live == nil {
			if err != nil {
				return err
			}
			delete(c.stopped, ref)
			continue
		}
		if c.stopped[ref].user = userOf(live); hold.Of(live).Replicas > 0 {
			rested = time.Now().Add(restTime)
			c.awaited[ref] = c.awaited[ref] || wait.Default(was.Unstructured).State == wait.Ready
			c.Emit(ctx, release.Event{Type: release.EventObject, Ref: ref, Action: release.ActionUpdate, Message: "it is stopped while its volumes are copied"})
		}
	}
	for {
		claim, pod, err := c.inUse(ctx, claims)
		if err == nil {
			err = c.checkStopped(ctx)
		}
		if err == nil && pod == nil && !time.Now().Before(rested) {
			return nil
		}
		if err == nil && !time.Now().Before(rested) {
			err = c.deleteUnready(ctx)
		}
		if err == nil {
			err = retry.Sleep(ctx, lookEvery/2)
		}
		if err != nil && ctx.Err() != nil && pod != nil {
			return about(claim, errors.WithMessagef(err, "waiting for %s to go", pod.ref))
		} else if err != nil {
			return err
		}
	}
}

// deleteUnready helps the StatefulSets that remove their pods in order. Their controller does not remove an unready pod
// while a lower one is unready too, and so would never get to zero.
func (c *call) deleteUnready(ctx context.Context) error {
	for ref, held := range c.stopped {
		if !held.is(object.StatefulSet) || fields.Text(held.Object, "spec", "podManagementPolicy") == string(appsv1.ParallelPodManagement) {
			continue
		}
		set, err := c.API.Whole(ctx, ref, "")
		if err != nil {
			return err
		}
		// Until the controller has seen the stop, it would make the pod again.
		if seen, _, _ := unstructured.NestedInt64(set, "status", "observedGeneration"); seen != held.GetGeneration() {
			continue
		}
		pods, _, err := c.list(ctx, ref.Namespace, schema.GroupKind{Kind: object.Pod})
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if !metav1.IsControlledBy(pod, held) || pod.GetDeletionTimestamp() != nil || pod.ready() {
				continue
			}
			only := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.GetUID()))}
			if _, err := held.site.run.API.Delete(ctx, apiserver.Core("pods", object.Pod), pod.ref, only); err != nil && !apierrors.IsConflict(err) {
				return errors.WithMessagef(err, "removing %s, which is not ready and keeps %s from stopping", pod.ref, ref)
			}
		}
	}
	return nil
}

// inUse returns one of the claims that a pod has, and that pod.
func (c *call) inUse(ctx context.Context, claims []kube.Ref) (claim kube.Ref, pod *user, err error) {
	pods := map[string]users{}
	for _, claim := range claims {
		if _, listed := pods[claim.Namespace]; !listed {
			if pods[claim.Namespace], _, err = c.list(ctx, claim.Namespace, schema.GroupKind{Kind: object.Pod}); err != nil {
				return claim, nil, err
			}
		}
		if using := pods[claim.Namespace].pods(claim); len(using) > 0 {
			return claim, using[0], nil
		}
	}
	return claim, nil, nil
}

// errDisturbed means that a workload did not stay stopped.
var errDisturbed = errors.New("a workload did not stay stopped")

// checkStopped goes by the generation, which also shows a change that has been taken back.
func (c *call) checkStopped(ctx context.Context) error {
	for ref, held := range c.stopped {
		if live, err := c.API.Meta(ctx, ref, ""); err != nil {
			return err
		} else if live != nil && (live.UID != held.GetUID() || live.Generation != held.GetGeneration()) {
			return errs.New(errDisturbed, "%s cannot be held stopped: something, such as an operator, has scaled it back or changed it", ref)
		}
	}
	return nil
}

// whileStopped calls do, and ends it with an error if a workload or a pod comes back to the claims.
func (c *call) whileStopped(ctx context.Context, claims []kube.Ref, do func(context.Context) error) error {
	check := func(ctx context.Context) error {
		claim, pod, err := c.inUse(ctx, claims)
		if err = cmp.Or(err, c.checkStopped(ctx)); err == nil && pod != nil {
			return errs.New(errDisturbed, "%s has begun to use %s, which was to have no pod", pod.ref, claim)
		}
		return err
	}
	if err := check(ctx); err != nil {
		return err
	}
	g, guarded := parallel.WithContext(ctx)
	watching, done := context.WithCancel(guarded)
	defer done()
	g.Go(func() error {
		defer done()
		return do(guarded)
	})
	g.Go(func() error {
		const podsEvery = 10 // looks, since a list costs more
		for n := 1; retry.Sleep(watching, lookEvery) == nil; n++ {
			look := c.checkStopped
			if n%podsEvery == 0 {
				look = check
			}
			if err := look(watching); errors.Is(err, errDisturbed) {
				return err
			}
		}
		return nil
	})
	if err := g.Wait(); err != nil {
		return err
	}
	return check(ctx)
}

// resume brings back the stopped workloads that may accepts.
func (c *call) resume(ctx context.Context, may func(*user) bool) (err error) {
	for ref, held := range c.stopped {
		if !may(held.user) {
			continue
		}
		if failure := held.site.run.Free(ctx, ref); failure != nil {
			err = stderrors.Join(err, errors.WithMessage(failure, "the next backup, restore or upgrade has to start it"))
			continue
		}
		delete(c.stopped, ref)
	}
	return err
}
