package wait

import (
	"context"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/retry"
)

// firstBackOff is the kubelet's first pause before it tries a container or an image again. Each later one is twice as
// long, and so no longer than this and all earlier ones together.
const firstBackOff = 10 * time.Second

// errStuck ends a run that has a rescue to call.
var errStuck = errors.New("stuck")

// rescued returns the Waiter for what follows a rescue. Pods that began to fail at start may sit out a back-off
// before they try again, which says nothing of whether the rescue has helped.
func (w *Waiter) rescued(start time.Time) *Waiter {
	next := *w
	next.rescue = nil
	next.grace += time.Since(start) + firstBackOff
	return &next
}

// note counts a workload's state as progress until then, unless it has been in it before, as it has in a crash loop.
// The caller holds mu.
func (r *run) note(it *item, state string, until time.Time) {
	if r.rescue == nil || it.past[state] || !hasPods(it.ref.GroupKind()) {
		return
	}
	if it.past == nil {
		it.past = map[string]bool{}
	}
	if it.past[state] = true; until.After(r.progressed) {
		r.progressed = until
	}
}

// awaitStandstill returns errStuck once a workload is unready and none has made progress for the grace period.
func (r *run) awaitStandstill(ctx context.Context) error {
	for {
		left, stuck := r.standstill()
		if stuck {
			return errStuck
		}
		if retry.Sleep(ctx, max(left, inspectPause)) != nil {
			return nil
		}
	}
}

func (r *run) standstill() (left time.Duration, stuck bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.groups {
		for _, it := range g.items {
			stuck = stuck || hasPods(g.kind) && it.own.State == Progressing
		}
	}
	left = time.Until(r.progressed.Add(r.grace))
	return left, stuck && left <= 0
}
