package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// settleTime is how long the server's caches and controllers may take to act on a write that another depends on.
const settleTime = 10 * time.Second

// errAgain asks for another try at once, after something has been put right.
var errAgain = errors.New("it keeps changing under the run")

// apply brings one object to its wanted state.
func (r *run) apply(ctx context.Context, p *plan, s *step) error {
	ctx = r.listen(ctx, p, s)
	if err := r.awaitKind(ctx, s); err != nil {
		return err
	}
	s.attempted = true
	if !s.restartOnly {
		var began time.Time
		again := func(err error) bool {
			if began.IsZero() {
				began = time.Now()
			}
			return time.Since(began) < settleTime && (errors.Is(err, errAgain) || p.settling(s, err))
		}
		if err := retry.While(ctx, again, func() error { return r.applyOnce(ctx, p, s) }); err != nil {
			return classify(err)
		}
	}
	if s.restart {
		// Under a manager of its own, or the next apply would drop the annotation and roll the pods again.
		body := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":%q}}}}}`,
			p.revision.Started.Format(time.RFC3339Nano))
		if err := r.update(ctx, s, body, managerRestart); err != nil {
			return errors.Wrap(err, "restarting its pods")
		}
	}
	s.done = true
	r.wrote.Store(true)
	if s.Phase == "" {
		r.Emit(ctx, release.Event{Type: release.EventObject, Ref: s.Ref, Action: s.Action})
	}
	return nil
}

func (r *run) applyOnce(ctx context.Context, p *plan, s *step) error {
	if s.live != nil && (s.live.DeletionTimestamp != nil || (s.Action == release.ActionRecreate && !s.cleared)) {
		if err := r.clearAway(ctx, s); err != nil {
			return err
		}
	}
	s.cleared = s.cleared || s.live == nil
	if s.want.createOnly && s.live != nil {
		return r.label(ctx, s)
	}
	if err := r.reassign(ctx, s); err != nil {
		return err
	}
	body, err := r.body(ctx, p, s, nil)
	if err != nil {
		return err
	}
	live, err := r.patch(ctx, s, types.ApplyPatchType, body, r.applyOptions(r.ForceConflicts))
	if conflicts := conflictsIn(err); len(conflicts) > 0 {
		if slices.ContainsFunc(conflicts, func(c release.Conflict) bool { return !isHelper(c.Manager) && c.Manager != r.manager }) {
			return conflictError(conflicts)
		}
		live, err = r.patch(ctx, s, types.ApplyPatchType, body, r.applyOptions(true))
	}
	if err != nil {
		return r.putRight(ctx, p, s, err)
	}
	before := s.live
	if s.live = live; live.DeletionTimestamp != nil { // the server answers 200 for an object that is being deleted
		return errAgain
	}
	if before == nil || builtin.Group(s.Ref.Group) {
		return nil
	}
	return r.dropDisowned(ctx, s, fields.Split(before.ManagedFields, live.ManagedFields, r.manager))
}

// applyOptions turns field validation off, which spares the server a second parse of the body and loses nothing:
// an apply always refuses unknown fields, and the rest of that check looks for repeated keys, which a map has not.
func (r *run) applyOptions(force bool) metav1.PatchOptions {
	return metav1.PatchOptions{FieldManager: r.manager, Force: &force, FieldValidation: metav1.FieldValidationIgnore}
}

// putRight returns errAgain if it could do something about a failed apply, and otherwise the failure.
func (r *run) putRight(ctx context.Context, p *plan, s *step, failure error) error {
	var err error
	switch {
	case apierrors.IsConflict(failure) || otherUID(failure):
		// The object is not as planned: perhaps because this very apply landed before, and its reply was lost.
		err = r.recheck(ctx, s)
	case s.live == nil || !refusedUpdate(failure):
		return failure
	case strategyPatch(s.want, failure) != nil:
		err = r.update(ctx, s, strategyPatch(s.want, failure), r.manager)
		s.takeOver = []string{r.manager} // the patch went under an Update entry, which would keep the field for ever
	case r.tryCreate(ctx, p, s) != nil:
		return failure
	default:
		err = r.planImmutable(ctx, p, s, failure)
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %w", errAgain, r.Mask.Error(failure))
}

// recheck reads the object again, and refuses to go on if it has become somebody else's.
func (r *run) recheck(ctx context.Context, s *step) error {
	before := s.live
	if err := r.refresh(ctx, s); err != nil || !usable(s.live) || r.ours(s) {
		return err
	}
	if err := r.mayAdopt(s, r.Adoption); err != nil {
		return err
	}
	if before == nil || before.UID != s.live.UID {
		s.set(release.ActionAdopt, "it appeared during the run, and "+r.holder(s.live))
		s.takeOver = deployers(s.live)
	}
	return nil
}

// label adopts an object without touching anything else of it.
func (r *run) label(ctx context.Context, s *step) error {
	body := fmt.Appendf(nil, `{"metadata":{"uid":%q,"labels":{%q:%q,%q:%q}}}`, s.live.UID, release.LabelName, r.key.Name, release.LabelNamespace, r.key.Namespace)
	return r.update(ctx, s, body, r.manager)
}

func (r *run) update(ctx context.Context, s *step, mergePatch []byte, manager string) error {
	live, err := r.patch(ctx, s, types.MergePatchType, mergePatch, metav1.PatchOptions{FieldManager: manager})
	if err == nil {
		s.live = live
	}
	return err
}

// settling reports whether a failure may come from the server's not having caught up with this run's own writes.
func (p *plan) settling(s *step, err error) bool {
	if !answered(err) || errors.Is(err, release.ErrImmutable) {
		return false
	}
	message := err.Error()
	if p.arrivals[crdRef(s)] || s.want.unserved != "" {
		return apierrors.IsNotFound(err) || errors.Is(err, ErrNoPath) || apierrors.IsMethodNotSupported(err) || schemaError(err) || (apierrors.IsInvalid(err) && !denied(err))
	}
	if (len(s.displaces) > 0 && strings.Contains(message, "already allocated")) || (s.replaced && strings.Contains(message, "exceeded quota")) {
		return true
	}
	return (apierrors.IsForbidden(err) || denied(err)) &&
		(s.Unverified != "" || strings.Contains(message, "status unknown for quota") || strings.Contains(message, "looking up service account"))
}

func conflictsIn(err error) (conflicts []release.Conflict) {
	for _, c := range causes(err) {
		if c.Type == metav1.CauseTypeFieldManagerConflict {
			quoted, _ := strconv.QuotedPrefix(strings.TrimPrefix(c.Message, "conflict with "))
			conflicts = append(conflicts, release.Conflict{Path: strings.TrimPrefix(c.Field, "."), Manager: strings.Trim(quoted, `"`)})
		}
	}
	return conflicts
}

// awaitKind waits until discovery has a kind that arrives in this run. It lags behind a CRD's being established.
func (r *run) awaitKind(ctx context.Context, s *step) error {
	if s.want.unserved == "" {
		return nil
	}
	var resource kube.Resource
	err := retry.While(ctx, func(err error) bool { return !answered(err) }, func() (err error) {
		resource, err = r.cluster.Resource(ctx, s.Ref.GroupKind(), s.version())
		return err
	})
	if err != nil {
		return err
	}
	if s.resource = resource; !resource.Namespaced {
		s.Ref.Namespace = ""
	}
	return nil
}
