package engine

import (
	"context"
	stderrors "errors"
	"maps"
	"math"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// deletionRank orders deletions: custom resources while their operators still run, then the rest in the reverse
// of applying, with namespaces and CRDs last whatever their stage.
func deletionRank(s *step) int {
	switch tier := TierOf(s.Ref); tier {
	case TierCustom:
		return math.MinInt/2 - s.stage()
	case TierDefinitions:
		return 1
	default:
		return -s.stage()*int(TierCount) - int(tier)
	}
}

// removeAll deletes the steps' objects in order, and with waiting on, waits until they are gone. A failure does
// not stop the rest, unless it concerns a custom resource, whose operator must then stay.
func (r *run) removeAll(ctx context.Context, p *plan, steps []*step) error {
	steps = filter(steps, func(s *step) bool { return s.Action == release.ActionDelete && !s.done })
	batches := map[int][]*step{}
	for _, s := range steps {
		batches[deletionRank(s)] = append(batches[deletionRank(s)], s)
	}
	var failures []error
	for _, rank := range slices.Sorted(maps.Keys(batches)) {
		batch := batches[rank]
		err := r.pastOwnWebhooks(ctx, p, batch, func(s *step) error { return r.prune(ctx, s) })
		custom := TierOf(batch[0].Ref) == TierCustom
		if err == nil && custom && r.Wait {
			err = r.awaitGone(ctx, batch)
		}
		failures = append(failures, err)
		if err != nil && (custom || ctx.Err() != nil) {
			return stderrors.Join(failures...)
		}
	}
	if r.Wait {
		failures = append(failures, r.awaitGone(ctx, filter(steps, func(s *step) bool { return s.done })))
	}
	return stderrors.Join(failures...)
}

func (r *run) prune(ctx context.Context, s *step) error {
	if s.done {
		return nil
	}
	spared, err := r.remove(ctx, s)
	if err != nil {
		return err
	}
	if s.done = true; spared != "" {
		s.set(release.ActionKeep, spared)
	}
	r.Emit(ctx, release.Event{Type: release.EventObject, Ref: s.Ref, Action: s.Action, Message: spared})
	return nil
}

// remove is the only way by which a release's object is deleted. It returns why it spared the object, if it did.
// The version is a precondition besides the UID, since an adoption or a keep mark may have come since the plan.
func (r *run) remove(ctx context.Context, s *step) (spared string, err error) {
	const triesWithVersion = 5 // an object whose status never rests must still go
	for try := 0; s.live != nil; try++ {
		if why := r.spare(s); why != "" {
			return why, nil
		}
		uid, options := s.live.UID, r.deleteOptions(s)
		if try < triesWithVersion {
			options.Preconditions.ResourceVersion = &s.live.ResourceVersion
		}
		switch err := r.sendDelete(ctx, s, options); {
		case err == nil:
			r.wrote.Store(true)
			return "", nil
		case apierrors.IsNotFound(err) || r.Unserved(ctx, s.resource, err):
			s.live = nil
		case !apierrors.IsConflict(err) || try > triesWithVersion:
			return "", err
		default:
			if err := r.refresh(ctx, s); err != nil {
				return "", err
			}
			if s.live != nil && s.live.UID != uid {
				s.live = nil // ours is gone, and this one is somebody else's
			} else if s.live != nil && s.live.DeletionTimestamp != nil {
				return "", nil
			}
		}
	}
	return "", nil
}

func (r *run) deleteOptions(s *step) metav1.DeleteOptions {
	// A Job's default is to leave its pods behind.
	propagation := metav1.DeletePropagationBackground
	switch {
	case s.orphan:
		propagation = metav1.DeletePropagationOrphan
	case s.want != nil && s.want.recreate == "always" && rolls(s.Ref): // its old pods are not to run beside the new
		propagation = metav1.DeletePropagationForeground
	case r.Propagation != "" && !s.entry.Hook:
		propagation = metav1.DeletionPropagation(r.Propagation)
	}
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &s.live.UID}, PropagationPolicy: &propagation}
}

func (r *run) sendDelete(ctx context.Context, s *step, options metav1.DeleteOptions) error {
	_, err := write(ctx, r, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, r.cluster.Metadata().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace).Delete(ctx, s.Ref.Name, options)
	})
	return err
}

func (r *run) tryDelete(ctx context.Context, s *step) error {
	options := r.deleteOptions(s)
	options.DryRun = dryRun()
	if err := r.sendDelete(ctx, s, options); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

// awaitGone waits for the objects that are being deleted, and then notes them as absent.
func (r *run) awaitGone(ctx context.Context, steps []*step) error {
	steps = filter(steps, func(s *step) bool { return s.live != nil && s.Action != release.ActionKeep })
	if len(steps) == 0 {
		return nil
	}
	if err := r.Waiter(ctx, r.cluster).Gone(ctx, written(steps)...); err != nil {
		return err
	}
	for _, s := range steps {
		s.live = nil
	}
	return nil
}

func written(steps []*step) []wait.Target {
	targets := make([]wait.Target, 0, len(steps))
	for _, s := range steps {
		if s.live != nil {
			targets = append(targets, wait.Written(s.Ref, s.live))
		}
	}
	return targets
}
