package wait

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/kube"
)

type goal int

const (
	untilReady goal = iota
	untilGone
	once
)

// run is one call of a Waiter.
type run struct {
	*Waiter
	goal   goal
	groups []*group
	// dated returns the client whose answers set the clock.
	dated func() dynamic.Interface
	clock serverClock
	// mu guards the groups' items, between each group's feed, inspector and settler.
	mu sync.Mutex
	// progressed is when an item last got further, for a run that has a rescue.
	progressed time.Time
}

// item is one awaited object.
type item struct {
	wanted
	// position is the item's place among the targets.
	position int
	status   Status
	// told is what was last reported.
	told Verdict
	// own is the verdict on the object alone. Lasting and claim are what its pods add.
	own     Verdict
	lasting *trouble
	claim   *claim
	// final means that the status can no longer change.
	final bool
	// obj is the whole object, kept while it is not ready.
	obj *unstructured.Unstructured
	// past holds the states that the object and its pods have been in, for a run that has a rescue.
	past map[string]bool
}

// plan sorts the targets into groups, without a request.
func (w *Waiter) plan(ctx context.Context, goal goal, targets []Target) (*run, error) {
	switch {
	case w == nil || w.cluster == nil || w.cluster.Dynamic() == nil:
		return nil, errors.New("the Waiter has no cluster")
	case ctx == nil:
		return nil, errors.New("the context of a wait is nil")
	}
	type place struct {
		kind               schema.GroupKind
		version, namespace string
	}
	r := &run{Waiter: w, goal: goal}
	r.dated = sync.OnceValue(func() dynamic.Interface { return r.clock.client(w.cluster) })
	groups := map[place]*group{}
	var free []Status
	position := 0
	for _, t := range targets {
		if t.err != nil {
			return nil, t.err
		}
		if s := t.selection; s != nil {
			position++
			g := r.newGroup(s.kind, "", s.namespace)
			g.selector, g.position = s.labels, position
		}
		for _, o := range t.objects {
			if err := validate(o.ref); err != nil {
				return nil, err
			}
			kind := o.ref.GroupKind()
			if goal == untilReady && (o.skip || o.exists && w.onlyExists(kind)) {
				free = append(free, Status{Ref: o.ref, State: Ready})
				continue
			}
			at := place{kind, o.version, o.ref.Namespace}
			if groups[at] == nil {
				groups[at] = r.newGroup(kind, o.version, o.ref.Namespace)
			}
			// Of two mentions of one object, the one that knows its UID counts.
			if known := groups[at].items[o.ref.Name]; known == nil {
				position++
				groups[at].items[o.ref.Name] = newItem(o, position)
			} else if o.uid != "" {
				known.wanted = o
			}
		}
	}
	for _, s := range free {
		r.report(s)
	}
	return r, nil
}

func validate(ref kube.Ref) error {
	if ref.Kind == "" || ref.Name == "" {
		return errors.Errorf("cannot wait for %q: it needs a kind and a name", ref)
	}
	if faults := append(rest.IsValidPathSegmentName(ref.Name), rest.IsValidPathSegmentName(ref.Namespace)...); len(faults) > 0 {
		return errors.Errorf("cannot wait for %q: a name %s", ref, strings.Join(faults, " and "))
	}
	return nil
}

func newItem(w wanted, position int) *item {
	return &item{wanted: w, position: position, status: Status{Ref: w.ref, State: Progressing, Message: "not read yet"}}
}

// checkFor returns the caller's check for a kind, or nil if the default applies.
func (w *Waiter) checkFor(kind schema.GroupKind) Check {
	mustEnd := w.completion && (kind.String() == kindJob || kind.String() == kindPod)
	if check := w.checks[kind]; check != nil && !check.is(Default) && (!mustEnd || !check.is(Exists)) {
		return check
	}
	if !w.jobs && !mustEnd && kind.String() == kindJob {
		return Exists
	}
	return nil
}

func (w *Waiter) onlyExists(kind schema.GroupKind) bool {
	if check := w.checkFor(kind); check != nil {
		return check.is(Exists)
	}
	return ruleFor(kind) == nil
}

// follow runs all groups at once, until each is settled or one of them ends the wait.
func (r *run) follow(ctx context.Context) error {
	watchdog, ctx := parallel.WithContext(ctx)
	all, ctx := parallel.WithContext(ctx)
	if r.rescue != nil && r.goal == untilReady {
		watchdog.Go(func() error { return r.awaitStandstill(ctx) })
	}
	for _, g := range r.groups {
		all.Go(func() error { return g.follow(ctx) })
	}
	watchdog.Go(all.Wait)
	if err := watchdog.Wait(); err != nil {
		return err
	}
	if r.goal == untilReady && len(r.unsettled()) > 0 {
		return ErrFailed
	}
	return nil
}

func (r *run) report(s Status) {
	if r.progress != nil && r.goal != once {
		r.progress(s)
	}
}

// publish works out an item's status and reports it if it has changed. The caller holds mu.
func (r *run) publish(it *item) {
	s := Status{Ref: it.ref, State: it.own.State, Message: it.own.Message}
	r.note(it, string(s.State)+s.Message, time.Now())
	unread := it.doubted() && it.claim.doubt == ""
	if it.doubted() {
		s.State, s.Message = Progressing, join(", but ", cmp.Or(s.Message, "running"), cmp.Or(it.claim.doubt, "its containers have not been read yet"))
	}
	if t := it.lasting; t != nil && (s.State == Progressing || s.State == Ready) {
		s.State, s.Message, s.Causes = Failed, t.Reason+": "+s.Message, []Cause{t.Cause}
	}
	// What the pods show is mostly known a moment later, so the time until then is not worth a report.
	if it.status = s; !unread && it.told != (Verdict{s.State, s.Message}) {
		it.told, s.Causes = Verdict{s.State, s.Message}, slices.Clone(s.Causes)
		r.report(s)
	}
}

func (r *run) reached(it *item) bool {
	if r.goal == untilGone {
		return it.status.State == Absent
	}
	return it.status.State == Ready
}

func byPosition(a, b *item) int {
	return cmp.Or(cmp.Compare(a.position, b.position), a.ref.Compare(b.ref))
}

// statuses is for when the groups have ended.
func (r *run) statuses(include func(*item) bool) []Status {
	var items []*item
	for _, g := range r.groups {
		for _, it := range g.items {
			if include(it) {
				items = append(items, it)
			}
		}
	}
	slices.SortFunc(items, byPosition)
	statuses := make([]Status, len(items))
	for i, it := range items {
		statuses[i] = it.status
	}
	return statuses
}

// unsettled returns what is still awaited, failed objects first.
func (r *run) unsettled() []Status {
	statuses := r.statuses(func(it *item) bool { return !r.reached(it) && it.status.State == Failed })
	statuses = append(statuses, r.statuses(func(it *item) bool { return !r.reached(it) && it.status.State != Failed })...)
	for _, g := range r.groups {
		if g.selector == nil || len(g.items) > 0 || g.read && r.goal == untilGone {
			continue
		}
		s := Status{Ref: kube.Ref{Group: g.kind.Group, Kind: g.kind.Kind, Namespace: g.namespace, Name: "*"}}
		if s.State, s.Message = Progressing, "not read yet"; g.read {
			s.State, s.Message = Absent, join(" ", "nothing matches the selector", g.selector.String())
		}
		statuses = append(statuses, s)
	}
	return statuses
}
