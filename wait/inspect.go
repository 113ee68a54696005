package wait

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/retry"
)

const (
	// linger is how long workloads may be unready before their pods are read, so that a quick rollout costs no more.
	linger = 500 * time.Millisecond
	// inspectPause lets the changes of a busy rollout be weighed together.
	inspectPause = 50 * time.Millisecond
)

// inspector watches the pods of a group's unready workloads for lasting failures.
type inspector struct {
	*group
	// covered holds the workloads whose pods the feeds include.
	covered map[types.UID]bool
	stop    func()
	// since holds when each trouble was first seen.
	since map[troubleKey]time.Time
}

// troubleKey has no reason in it, because one fault goes by several in turn.
type troubleKey struct {
	about     types.UID
	container string
	ran       bool
}

// inspect returns ErrFailed on a lasting failure, and otherwise runs until ctx ends.
func (g *group) inspect(ctx context.Context) error {
	in := &inspector{group: g, covered: map[types.UID]bool{}, stop: func() {}, since: map[troubleKey]time.Time{}}
	defer func() { in.stop() }()
	var due <-chan time.Time
	for pause := linger; ; pause = inspectPause {
		select {
		case <-ctx.Done():
		case <-g.changed:
		case <-due:
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
		in.cover(ctx)
		next, lost := in.weigh()
		if lost {
			return ErrFailed
		}
		if due = nil; !next.IsZero() {
			due = time.After(time.Until(next))
		}
	}
}

// unready returns the whole objects that are not ready.
func (g *group) unready() []*unstructured.Unstructured {
	g.mu.Lock()
	defer g.mu.Unlock()
	var objs []*unstructured.Unstructured
	for _, it := range g.items {
		if it.obj != nil {
			objs = append(objs, it.obj)
		}
	}
	return objs
}

// uncovered reports whether there is a workload that says it is not ready, and that the feeds were not made for.
func (in *inspector) uncovered() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, it := range in.items {
		if it.obj != nil && !it.doubted() && !in.covered[it.obj.GetUID()] {
			return true
		}
	}
	return false
}

// cover starts the feeds anew if they have to be.
func (in *inspector) cover(ctx context.Context) {
	if !in.uncovered() {
		return
	}
	workloads := in.unready()
	in.stop()
	clear(in.covered)
	for _, w := range workloads {
		in.covered[w.GetUID()] = true
	}
	ctx, cancel := context.WithCancel(ctx)
	var feeds parallel.Group
	in.stop = func() {
		cancel()
		_ = feeds.Wait() // none returns an error
	}
	for kind, f := range in.feeds(workloads) {
		feeds.Go(func() error {
			// A feed that fails costs detail and the early end, not the wait; but what it showed is out of date.
			_ = f.run(ctx, func(c change) error {
				in.dependents.apply(kind, c)
				in.wake()
				return nil
			})
			in.dependents.apply(kind, change{snapshot: true})
			return nil
		})
	}
}

// weigh marks the workloads that have failed. If none has, it returns when the next grace period ends.
func (in *inspector) weigh() (next time.Time, lost bool) {
	family, now := in.dependents.family(), time.Now()
	current := map[troubleKey]bool{}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, it := range in.items {
		if it.obj == nil || it.own.State != Progressing {
			continue
		}
		for _, t := range family.troubles(it.obj) {
			in.note(it, t.Container+"/"+t.Reason, now)
			if t.severity < stubborn || t.severity == stubborn && in.rescue != nil {
				continue
			}
			key := troubleKey{t.about, t.Container, t.ran}
			if current[key] = true; in.since[key].IsZero() {
				in.since[key] = now
			}
			if end := in.since[key].Add(in.grace); t.severity == fatal || !end.After(now) {
				it.lasting, lost = &t, true
				in.publish(it)
				break
			} else if next.IsZero() || end.Before(next) {
				next = end
			}
		}
	}
	// A crashing container's clock runs on through the moments in which it is up.
	for key := range in.since {
		if !current[key] && !key.ran {
			delete(in.since, key)
		}
	}
	return next, lost
}
