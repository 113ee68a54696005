package engine

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// plan is what one run will do, given one head.
type plan struct {
	Target
	*rendering
	state     record.Release
	inventory record.Inventory
	// number is that of the revision to make, and revision its summary.
	number   int
	revision record.Revision
	// mend means that the newest revision is the wanted one, so that no revision is made and no hook runs.
	mend bool
	// relabel means that a plan which mends makes a revision all the same, for the sake of its metadata.
	relabel bool
	// stale means that the inventory should be written even if no object is.
	stale bool

	// wanted are in the order of applying.
	wanted, dropped []*step
	pre, post       []*step
	steps           map[kube.Ref]*step
	// home creates the release's namespace. It is among the wanted.
	home *step
	// arrivals are the objects that the run writes.
	arrivals refSet
	// approved is set once the plan has passed preflight and the caller's approval.
	approved   bool
	planDigest string
	// recorded is set once the revision is in the head, and purged once the history is out of it.
	recorded, purged bool

	mu sync.Mutex // for warnings
	// liveSchemas caches the schemas of CRDs that are not the release's.
	liveSchemas sync.Map
	webhooks    webhookCache
}

func (p *plan) warn(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warnings = append(p.warnings, fmt.Sprintf(format, args...))
}

func (p *plan) uninstalls() bool { return p.Operation == release.OperationUninstall }

func (p *plan) changes() []*step { return slices.Concat(p.wanted, p.dropped) }

func (p *plan) hookSteps() []*step { return slices.Concat(p.pre, p.post) }

func (p *plan) holds(ref kube.Ref) bool { return p.steps[ref] != nil && p.steps[ref].held }

// idle reports whether the run has nothing to write, not even a record.
func (p *plan) idle() bool {
	return p.mend && !p.relabel && !p.stale && !slices.ContainsFunc(p.changes(), (*step).pending)
}

// plan works out the run. It returns a plan, with or without an error, once every object has an action.
func (r *run) plan(ctx context.Context, head *record.Head[record.Release]) (*plan, error) {
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	p, err := r.newPlan(head.State)
	if err != nil {
		return nil, err
	}
	live := &liveState{objects: map[kube.Ref]*meta{}}
	if err := r.renderAndRead(ctx, p, head, live); err != nil {
		return nil, err
	}
	if err := r.describe(p); err != nil {
		return nil, err
	}
	r.listSteps(p)
	if err := r.readSteps(ctx, p, live); err != nil {
		return nil, err
	}
	if err := r.findHome(ctx, p); err != nil {
		return nil, err
	}
	refusals := r.decideAll(p)
	return p, stderrors.Join(refusals, r.inspect(ctx, p))
}

func (r *run) newPlan(state record.Release) (*plan, error) {
	if current := state.Current(); current != nil && current.Owner != "" && current.Owner != r.Owner && !r.OverwriteOwner {
		return nil, Tag(release.ErrOwnership, errors.Errorf("the release is held by %q: run as that owner, or overwrite the owner", current.Owner))
	}
	target, err := r.choose(state)
	if err != nil {
		return nil, err
	}
	p := &plan{Target: target, state: state, number: 1, steps: map[kube.Ref]*step{}}
	if newest := state.Newest(); newest != nil {
		p.number = newest.Number + 1
	}
	if r.former = ""; state.Manager != r.manager {
		r.former = state.Manager
	}
	return p, nil
}

// renderAndRead renders while it reads the inventory and the recorded objects: the one needs the processor,
// the other the network.
func (r *run) renderAndRead(ctx context.Context, p *plan, head *record.Head[record.Release], live *liveState) error {
	g, ctx := parallel.WithContext(ctx)
	var damage error
	inventory := sync.OnceValues(func() (inv record.Inventory, err error) {
		inv, damage, err = r.readInventory(ctx, head)
		return inv, err
	})
	g.Go(func() (err error) {
		p.rendering, err = r.render(ctx, p, inventory)
		return err
	})
	g.Go(func() (err error) {
		if p.inventory, err = inventory(); err != nil {
			return err
		}
		recorded := sought{}
		for ref, e := range p.inventory.Entries {
			if !e.Home && !e.Hook {
				recorded[ref] = e.Version
			}
		}
		return r.readRecorded(ctx, live, recorded)
	})
	if err := g.Wait(); err != nil {
		return err
	}
	if damage != nil {
		p.stale = true
		p.warn("%v; it is rebuilt from the stored revisions", damage)
	}
	return nil
}

// listSteps makes a step of each wanted object, each hook that will run, and each recorded object that is dropped.
func (r *run) listSteps(p *plan) {
	newStep := func(o *object) *step {
		return &step{Change: release.Change{Ref: o.ref}, resource: o.resource, want: o, entry: p.inventory.Entries[o.ref], mayRecreate: r.recreated[o.ref]}
	}
	declared := map[kube.Ref]bool{}
	if !p.uninstalls() {
		for _, o := range p.objects {
			p.steps[o.ref] = newStep(o)
			p.wanted = append(p.wanted, p.steps[o.ref])
		}
		for _, h := range p.hooks {
			declared[h.ref] = true
		}
	}
	if r.Hooks && !p.mend && p.MustMatch == nil {
		if p.revision.Progress < record.Deleting {
			p.pre = p.hooksOf("pre-", newStep)
		}
		if p.revision.Progress < record.Finishing {
			p.post = p.hooksOf("post-", newStep)
		}
	}
	if p.uninstalls() && len(p.pre) == 0 {
		p.revision.Progress = max(p.revision.Progress, record.Deleting)
	}
	for _, ref := range slices.SortedFunc(maps.Keys(p.inventory.Entries), kube.Ref.Compare) {
		entry := p.inventory.Entries[ref]
		stays := declared[ref] || (entry.Home && !p.uninstalls()) || (r.SkipCRDs && is(ref, kindCRD) && !p.uninstalls())
		if p.steps[ref] == nil && !stays {
			p.addDropped(r, ref, entry)
		}
	}
	slices.SortStableFunc(p.dropped, func(a, b *step) int { return cmp.Compare(deletionRank(a), deletionRank(b)) })
}

func (p *plan) addDropped(r *run, ref kube.Ref, entry record.Entry) *step {
	s := &step{Change: release.Change{Ref: ref}, entry: entry}
	var err error
	if s.resource, err = r.served(ref.GroupKind(), entry.Version); err != nil && !errors.Is(err, kube.ErrNotServed) && !p.uninstalls() {
		p.warn("%s is left for a later run to prune: %v", ref, err)
		return nil
	}
	p.steps[ref] = s
	p.dropped = append(p.dropped, s)
	return s
}

func (r *run) readSteps(ctx context.Context, p *plan, live *liveState) error {
	all := slices.Concat(p.changes(), p.hookSteps())
	need := sought{}
	for _, s := range all {
		// An object of a kind that nothing defines yet is looked for when it is applied.
		if s.want == nil || s.resource.Resource != "" {
			need[s.Ref] = s.version()
		}
	}
	if err := r.readRest(ctx, live, need); err != nil {
		return err
	}
	for _, s := range all {
		s.live = live.objects[s.Ref]
	}
	return nil
}

func (r *run) decideAll(p *plan) error {
	var refusals []error
	for _, s := range p.wanted {
		// What lies in a namespace, or is of a kind, that is being deleted will go with it.
		for _, container := range p.containersOf(s) {
			if container.live != nil && container.live.DeletionTimestamp != nil {
				s.live = nil
			}
		}
		refusals = append(refusals, s.fail(r.decide(s)))
		_, recorded := p.inventory.Entries[s.Ref]
		s.predates = usable(s.live) && (!recorded || s.Action == release.ActionAdopt)
	}
	for _, s := range p.hookSteps() {
		s.set(release.ActionCreate, "")
		if s.live != nil && s.live.DeletionTimestamp == nil && !r.ours(s) {
			refusals = append(refusals, s.fail(r.mayAdopt(s, r.Adoption)))
			if !is(s.Ref, kindJob, kindPod) {
				s.set(release.ActionAdopt, "it "+r.holder(s.live))
				s.predates, s.takeOver = true, deployers(s.live)
			}
		}
	}
	for _, s := range p.dropped {
		if s.entry.Hook && s.live != nil && s.live.Annotations[helmHookAnnotation] != "" && !p.uninstalls() {
			delete(p.steps, s.Ref) // what a chart's hook made stays until the uninstall, whatever later renderings omit
		}
	}
	// An absent object has no place in the plan, but its step stays, so that it leaves the inventory.
	p.dropped = filter(p.dropped, func(s *step) bool { return s.live != nil && p.steps[s.Ref] != nil })
	reason := "it is no longer in the manifests"
	if p.uninstalls() {
		reason = ""
	}
	for _, s := range p.dropped {
		if p.Stored != nil && !p.uninstalls() && is(s.Ref, kindCRD) {
			s.shields = "a rollback never deletes a CRD"
		}
		r.decideDropped(s, reason)
	}
	return stderrors.Join(refusals...)
}

// containersOf returns the steps of the object's namespace and CRD, where the plan has them.
func (p *plan) containersOf(s *step) (containers []*step) {
	for _, ref := range []kube.Ref{namespaceRef(s.Ref.Namespace), crdRef(s)} {
		if c := p.steps[ref]; c != nil {
			containers = append(containers, c)
		}
	}
	return containers
}

func crdRef(s *step) kube.Ref {
	if builtin.Group(s.Ref.Group) {
		return kube.Ref{}
	}
	return kube.Ref{Group: groupExtensions, Kind: kindCRD, Name: s.resource.Resource + "." + s.Ref.Group}
}
