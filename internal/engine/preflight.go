package engine

import (
	"context"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/release"
)

// maxObjectSize is etcd's default limit, which a dry run does not reach.
const maxObjectSize = 1536 << 10

// preflight dry-runs every change before the first write, and reports all failures together.
// With preflight off it still makes the diffs, if they are wanted.
func (r *run) preflight(ctx context.Context, p *plan) error {
	judge := r.Preflight && !p.uninstalls()
	if !judge && !r.Diff {
		return nil
	}
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	steps := filter(slices.Concat(p.changes(), p.hookSteps()), (*step).pending)
	p.noteArrivals(steps)
	return Each(ctx, r.Engine, steps, func(s *step) error {
		defer func() { s.whole = nil }()
		var err error
		switch {
		case s.refused:
		case s.want == nil && judge:
			// A prune that is refused must not hold up the rest, and stays in the inventory for a later run.
			if err := r.tryDelete(ctx, s); err != nil && ctx.Err() == nil {
				p.warn("%s: its deletion would be refused: %v", s.Ref, r.Mask.Error(err))
			}
		case s.want != nil:
			err = r.verify(ctx, p, s)
		}
		if !judge && (answered(err) || errors.Is(err, release.ErrInvalid) || errors.Is(err, release.ErrConflict)) {
			return nil
		}
		return s.fail(err)
	})
}

func (r *run) verify(ctx context.Context, p *plan, s *step) error {
	if s.restartOnly || (s.want.createOnly && s.modifies()) {
		return nil
	}
	if size := storedSize(s.want); size > maxObjectSize {
		return Invalid("it is %d KiB, and etcd takes %d KiB by default: split it, or turn preflight off if the cluster takes more", size>>10, maxObjectSize>>10)
	}
	verdict, err := r.tryChange(ctx, p, s)
	if err != nil {
		return err
	}
	if r.Diff && s.Diff == nil && s.Phase == "" && (verdict != nil || !s.modifies() || !s.probed) {
		var live tree
		if s.Action != release.ActionCreate {
			live, _ = r.whole(ctx, s) // the diff then shows the whole manifest
		}
		r.showAgainstManifest(ctx, p, s, live)
	}
	if crd := p.arrivals[crdRef(s)]; crd || s.want.unserved != "" {
		if s.Unverified = s.want.unserved; s.Unverified == "" {
			s.Unverified = "its CRD changes in this run"
		}
		if crd {
			return checkResource(r.wantedTree(ctx, p, s), r.schemaFor(ctx, p, s.want), s.live == nil)
		}
		return nil
	}
	if verdict == nil {
		s.Unverified = allocates(s)
		if len(s.Conflicts) > 0 && !r.ForceConflicts {
			return conflictError(s.Conflicts)
		}
		return nil
	}
	if s.Unverified = r.excuse(ctx, p, s, verdict); s.Unverified != "" {
		return nil
	}
	if s.modifies() && refusedUpdate(verdict) {
		return r.judgeUpdate(ctx, p, s, verdict)
	}
	return classify(verdict)
}

// tryChange returns the server's verdict on a step, or an error if there is none to be had.
func (r *run) tryChange(ctx context.Context, p *plan, s *step) (verdict, err error) {
	switch {
	case s.want.unserved != "":
		return nil, nil
	case s.Phase != "" || s.Action == release.ActionRecreate || (s.Action == release.ActionCreate && s.live != nil):
		if verdict = r.tryCreate(ctx, p, s); verdict != nil && !answered(verdict) {
			return nil, verdict
		}
		return verdict, nil
	case !s.probed:
		err = r.probe(ctx, p, s)
	}
	return s.verdict, err
}

// judgeUpdate looks into a 422 for an existing object: the manifest may be invalid, may need a preparing write,
// or may change an immutable field.
func (r *run) judgeUpdate(ctx context.Context, p *plan, s *step, verdict error) error {
	if err := r.tryCreate(ctx, p, s); apierrors.IsInvalid(err) {
		return classify(err)
	} else if err != nil {
		return classify(verdict)
	}
	switch {
	case strategyPatch(s.want, verdict) != nil:
		s.Preparations = append(s.Preparations, "change the strategy, dropping the defaulted rollingUpdate")
	case len(s.takeOver) > 0 && !namesImmutable(verdict):
		s.Unverified = "the server can judge the update only once the old manager's fields are ours"
	default:
		return r.planImmutable(ctx, p, s, verdict)
	}
	return nil
}

// noteArrivals records which objects change in this run. Preflight reads this, and not the steps that it changes.
func (p *plan) noteArrivals(steps []*step) {
	p.arrivals = make(refSet, len(steps))
	for _, s := range steps {
		p.arrivals[s.Ref] = true
	}
}

// storedSize is about what etcd would be asked to hold. Secrets and ConfigMaps are stored more compactly than
// their JSON, and have a limit of their own that a dry run does check.
func storedSize(o *object) int {
	if is(o.ref, kindSecret, kindConfigMap) {
		return 0
	}
	return len(o.json)
}
