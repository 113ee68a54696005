package engine

import (
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Request is one call of a verb.
type Request struct {
	Key       release.Key
	Operation release.Operation
	Settings  opt.Settings
	// Choose applies the verb's rules to the history. It is asked again if that changes before the lock is taken.
	Choose func(record.Release) (Target, error)
}

// Target is what a run is to bring about.
type Target struct {
	Operation release.Operation
	// The wanted objects are those of Stored if that is set, and otherwise of Source.
	// An uninstall wants none, and takes only its hooks from Stored.
	Source manifest.Source
	Stored *record.Revision
	// ValuesOf is the revision whose values the call's are laid over.
	ValuesOf *record.Revision
	// MustMatch refuses the run unless it wants what this revision has.
	MustMatch *record.Revision
	// Undo marks a rollback to the previous revision.
	Undo bool
	// Observe only compares the cluster with Stored.
	Observe bool
}

// run is the state of one call.
type run struct {
	*Engine
	*Reporter
	rules
	choose func(record.Release) (Target, error)

	apis *kube.APIs
	lock *record.Lock[record.Release]
	// recreated are the objects that the run being undone has recreated, and that may be recreated again.
	recreated refSet
	wrote     atomic.Bool
}

func (e *Engine) newRun(req Request) (*run, error) {
	s := &req.Settings
	s.Wait = s.Wait || (s.Atomic && req.Operation != release.OperationUninstall)
	s.Diff = s.Diff || s.DryRun || s.Approve != nil
	r := &run{
		Engine: e, Reporter: NewReporter(req.Key, req.Operation, s), choose: req.Choose,
		rules: rules{identity: identity{key: req.Key, manager: s.FieldManager}, Settings: s},
	}
	return r, stderrors.Join(CheckKey(record.KindRelease, req.Key), CheckSettings(s))
}

// Run carries out a request. It returns a result as soon as there is a plan, even with an error.
func (e *Engine) Run(ctx context.Context, req Request) (*release.Result, error) {
	r, err := e.newRun(req)
	if err != nil {
		return nil, r.Finish(ctx, err)
	}
	p, err := r.do(ctx)
	return r.result(p), r.Finish(ctx, errors.WithMessagef(err, "%s %s", req.Operation, req.Key))
}

func (r *run) do(ctx context.Context) (*plan, error) {
	head, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	// Behind another holder, there is no point in planning before it is done.
	var p *plan
	if head.Lock == nil || r.DryRun {
		if p, head, err = r.planUnlocked(ctx, head); err != nil {
			return p, err
		}
	}
	switch {
	case p == nil:
	case r.DryRun:
		return p, r.preflight(ctx, p)
	case p.idle():
		return p, r.rest(ctx, p)
	case p.home != nil:
		if err := r.createHome(ctx, p); err != nil {
			return p, err
		}
	}
	if p, err = r.underLock(ctx, head, p); err != nil {
		return p, err
	}
	switch {
	case p.uninstalls():
		return p, r.deleteHome(ctx, p)
	case !p.approved:
		return p, r.rest(ctx, p)
	}
	return p, nil
}

// open makes first contact with the cluster while it reads the head.
func (r *run) open(ctx context.Context) (head *record.Head[record.Release], err error) {
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	g, gctx := parallel.WithContext(ctx)
	var headErr error
	g.Go(func() error { return r.discover(gctx) })
	g.Go(func() error {
		head, headErr = r.Releases().Head(gctx, r.key) // if both fail, discovery says best why
		return nil
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return head, headErr
}

func (r *run) discover(ctx context.Context) (err error) {
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	if r.apis, err = r.cluster.Discover(ctx); err == nil && !r.serverAtLeast(oldestMinor) {
		return errors.Errorf("the cluster runs Kubernetes %s, and davit needs 1.%d or later", r.apis.Version.GitVersion, oldestMinor)
	}
	return err
}

// planUnlocked returns no plan and no error if a writer got in the way, and the plan is best made under the lock.
func (r *run) planUnlocked(ctx context.Context, head *record.Head[record.Release]) (*plan, *record.Head[record.Release], error) {
	for {
		p, err := r.plan(ctx, head)
		if err == nil {
			return p, head, nil
		}
		if errors.Is(err, release.ErrDamaged) {
			again, headErr := r.Releases().Head(ctx, r.key)
			if headErr == nil && again.Lock != nil && !r.DryRun {
				return nil, again, nil
			}
			if headErr == nil && !again.SameChunks(head) {
				head = again
				continue
			}
		}
		return p, head, r.refuse(ctx, p, err)
	}
}

// refuse adds the failures of preflight to those of planning, so that one run reports all that is wrong.
func (r *run) refuse(ctx context.Context, p *plan, err error) error {
	if p == nil || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	for _, failure := range release.ObjectErrors(err) {
		if s := p.steps[failure.Ref]; s != nil {
			s.refused = true
		}
	}
	return stderrors.Join(err, r.preflight(ctx, p))
}

// rest ends a run that has nothing to change.
func (r *run) rest(ctx context.Context, p *plan) error {
	r.announce(ctx, p)
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	return r.awaitReady(ctx, p, p.wanted)
}

// createHome makes the release's namespace, which the lock may have to live in, once nothing stands against the run.
func (r *run) createHome(ctx context.Context, p *plan) error {
	if err := r.approve(ctx, p); err != nil {
		return err
	}
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := r.apply(ctx, p, p.home)
	if errors.Is(err, release.ErrOwnership) && p.home.want.home { // someone else has just made it, which will do
		delete(p.steps, p.home.Ref)
		p.wanted = slices.DeleteFunc(p.wanted, func(s *step) bool { return s == p.home })
		return nil
	}
	return p.home.fail(err)
}

func (r *run) acquire(ctx context.Context, head *record.Head[record.Release]) (err error) {
	r.lock, err = r.Releases().Acquire(ctx, head, record.Claim{
		Operation: r.operation, Term: r.LockTTL, Patience: r.QueueTime(), Endurance: r.Timeout, Queued: r.Queued(ctx),
	})
	return err
}

// release frees the lock, also when a caller's function panics.
func (r *run) release(ctx context.Context, err *error) {
	if failure := r.lock.Release(ctx); failure != nil {
		*err = stderrors.Join(*err, failure)
	}
	r.lock = nil
}

func (r *run) underLock(ctx context.Context, head *record.Head[record.Release], p *plan) (_ *plan, err error) {
	if err := r.acquire(ctx, head); err != nil {
		return p, err
	}
	defer r.release(ctx, &err)
	ctx, cancel := r.lock.Guard(ctx)
	defer cancel()
	if r.lock.Contended || p == nil {
		if err := r.discover(ctx); err != nil { // the holder before may have brought CRDs
			return nil, err
		}
		p = nil
	}
	return r.locked(ctx, p)
}

// locked carries out p, or if that is nil, a plan for the head as it is now.
func (r *run) locked(ctx context.Context, p *plan) (_ *plan, err error) {
	if p == nil {
		if err := r.buryDead(ctx); err != nil {
			return nil, err
		}
		if p, err = r.plan(ctx, r.lock.Head()); err != nil {
			return p, r.refuse(ctx, p, err)
		}
		if p.idle() {
			return p, nil
		}
	}
	if err := r.approve(ctx, p); err != nil {
		return p, err
	}
	if r.BeforeWrite != nil && p.state.Current() != nil && (!p.mend || slices.ContainsFunc(p.changes(), (*step).pending)) {
		warnings, err := r.BeforeWrite(ctx, r.key)
		if err != nil {
			return p, err
		}
		for _, warning := range warnings {
			r.warn(ctx, p, "%s", warning)
		}
	}
	return p, r.execute(ctx, p)
}

// buryDead marks the run of a holder that died as interrupted.
func (r *run) buryDead(ctx context.Context) error {
	state := r.lock.Head().State
	if !state.Newest().Is(release.StatusPending) {
		return nil
	}
	dead := *state.Newest()
	dead.Status, dead.Error = string(release.StatusInterrupted), "the run stopped without recording an outcome"
	return r.lock.Save(ctx, state.With(dead))
}

func (r *run) announce(ctx context.Context, p *plan) {
	if r.Events == nil && r.Logger == nil {
		return
	}
	report := r.report(p)
	for _, warning := range report.Warnings {
		r.Emit(ctx, release.Event{Type: release.EventWarning, Message: warning})
	}
	r.Emit(ctx, release.Event{Type: release.EventPlanned, Message: report.String()})
}

// warn adds a warning to a plan that has been announced.
func (r *run) warn(ctx context.Context, p *plan, format string, args ...any) {
	p.warn(format, args...)
	r.Emit(ctx, release.Event{Type: release.EventWarning, Message: fmt.Sprintf(format, args...)})
}

func (r *run) execute(ctx context.Context, p *plan) error {
	work, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	p.noteArrivals(filter(slices.Concat(p.changes(), p.hookSteps()), func(s *step) bool { return s.Action.Writes() }))
	if !p.mend {
		if err := r.recordIntent(work, p); err != nil {
			return err
		}
	}
	if p.uninstalls() {
		if err := r.dismantle(work, p); err != nil {
			return r.fail(ctx, p, err)
		}
		return r.commit(ctx, p, release.StatusUninstalled)
	}
	if err := r.deploy(work, p); err != nil {
		return r.fail(ctx, p, err)
	}
	// The new objects are ready, so the revision is deployed whatever becomes of the old ones.
	pruning := errors.WithMessage(r.removeAll(work, p, p.dropped), "deployed, but the next run has to finish pruning")
	if err := r.commit(ctx, p, release.StatusDeployed); err != nil {
		return r.fail(ctx, p, stderrors.Join(err, pruning))
	}
	return pruning
}
