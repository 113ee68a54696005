package hold

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// Run is one copy's presence in a namespace. Its client writes only until another run has taken it for dead.
type Run struct {
	Site
	ID   string
	lock *record.Lock[lockOnly]
}

// Begin takes a lock of a new name. The caller must call End.
func (s Site) Begin(ctx context.Context) (*Run, error) {
	r := &Run{Site: s, ID: strings.ToLower(rand.Text()[:10])}
	var err error
	if r.lock, err = s.locks().Acquire(ctx, &record.Head[lockOnly]{Key: release.Key{Namespace: s.Namespace, Name: r.ID}}, s.Claim(ctx)); err != nil {
		return nil, err
	}
	r.API = s.API.Writing(session.Fence(r.lock))
	return r, nil
}

// End frees the lock. Whatever the run still holds is then for the next.
func (r *Run) End(ctx context.Context) error { return r.lock.Release(ctx) }

// Take marks an object as the run's, and returns it, or nil if it is absent. It queues behind a run that holds the
// object, and inherits the mark of one that has died. edit, if set, is given the mark before it is written, and returns
// more changes to make with it.
func (r *Run) Take(ctx context.Context, ref kube.Ref, edit func(*unstructured.Unstructured, *Mark) tree) (*unstructured.Unstructured, error) {
	over, began, told := map[string]bool{r.ID: true}, time.Now(), false
	for {
		resource, live, err := r.get(ctx, ref)
		if live == nil {
			return nil, err
		}
		m := Of(live)
		if m == nil {
			m = &Mark{}
		} else if !over[m.Run] {
			var locked *release.LockedError
			switch err := r.Recover(ctx, m.Run); {
			case err == nil:
				over[m.Run] = true
			case !errors.As(err, &locked) || ctx.Err() != nil || time.Since(began) >= r.QueueTime():
				return nil, errors.WithMessagef(err, "%s is held by another run", ref)
			case !told:
				told = true
				r.Emit(ctx, release.Event{Type: release.EventQueued, Ref: ref, Message: locked.Error()})
			}
			continue
		}
		if m.Restore && r.Operation != release.OperationRestore {
			return nil, m.Unfinished(ref)
		}
		m.Run, m.Backup, m.Restore = r.ID, r.Key.String(), r.Operation == release.OperationRestore
		changes := tree{}
		if edit != nil {
			changes = edit(live, m)
		}
		fields.Ensure(changes, "metadata", "annotations")[Annotation] = m.encode()
		if live, err = r.patch(ctx, resource, live, changes); !apierrors.IsConflict(err) {
			return live, errors.WithMessagef(err, "marking %s", ref)
		}
	}
}

// Stop scales a workload to zero, or suspends a CronJob, and returns it, or nil if it is absent. Its first write records
// what is to be put back, and keeps a StatefulSet from deleting its claims. The second stops it, and says both again, in
// case somebody has come between.
func (r *Run) Stop(ctx context.Context, ref kube.Ref) (live *unstructured.Unstructured, err error) {
	for _, stop := range []bool{false, true} {
		live, err = r.Take(ctx, ref, func(live *unstructured.Unstructured, m *Mark) tree {
			spec := tree{}
			if m.note(live); m.DeletesClaims {
				spec[retention] = tree{"whenScaled": "Retain"}
			}
			if stop && m.Replicas > 0 {
				spec["replicas"] = 0
			}
			if stop && m.Scheduled {
				spec["suspend"] = true
			}
			return tree{"spec": spec}
		})
		if live == nil {
			return nil, err
		}
		if Of(live).DeletesClaims && fields.Text(live.Object, "spec", retention, "whenScaled") != "Retain" {
			return nil, errors.Errorf("%s would delete its claims if it were stopped, and the cluster does not let that be changed", ref)
		}
	}
	return live, nil
}

// Free puts back what the run has changed of an object, and removes its mark.
func (r *Run) Free(ctx context.Context, ref kube.Ref) error { return r.free(ctx, ref, r.ID) }

func (s Site) free(ctx context.Context, ref kube.Ref, run string) error {
	return errors.WithMessagef(retry.While(ctx, apierrors.IsConflict, func() error {
		resource, live, err := s.get(ctx, ref)
		if live == nil {
			return err
		}
		m := Of(live)
		if m == nil || m.Run != run {
			return nil
		}
		for _, change := range m.undo(live) {
			if live, err = s.patch(ctx, resource, live, tree{"spec": change}); err != nil {
				return err
			}
		}
		_, err = s.patch(ctx, resource, live, tree{"metadata": tree{"annotations": tree{Annotation: nil}, "managedFields": m.handBack(live.GetManagedFields())}})
		return err
	}), "putting %s back", ref)
}

func (s Site) get(ctx context.Context, ref kube.Ref) (kube.Resource, *unstructured.Unstructured, error) {
	resource, err := s.API.Served(ref.GroupKind(), "")
	if err != nil {
		return resource, nil, err
	}
	live, err := s.API.Get(ctx, resource, ref)
	return resource, live, errors.WithMessagef(err, "reading %s", ref)
}

// patch fails with a conflict if the object has changed since it was read.
func (s Site) patch(ctx context.Context, resource kube.Resource, live *unstructured.Unstructured, changes tree) (*unstructured.Unstructured, error) {
	fields.Ensure(changes, "metadata")["resourceVersion"] = live.GetResourceVersion()
	return s.API.PatchWhole(ctx, resource, kube.RefOf(live), apiserver.Merge(Manager, changes))
}
