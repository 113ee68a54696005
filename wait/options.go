package wait

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Option configures a Waiter.
type Option func(*settings)

// WithCheck has check alone decide whether objects of a kind are ready or have failed. Nil restores the default.
func WithCheck(kind schema.GroupKind, check Check) Option {
	return func(w *settings) { w.checks[kind] = check }
}

// WithJobs says whether Jobs must complete, which is the default, or only exist.
func WithJobs(complete bool) Option {
	return func(w *settings) { w.jobs = complete }
}

// WithFailFast says whether the first lasting failure ends the wait, which is the default. Without it the wait goes on
// until the deadline, or until all that is not ready is beyond recovery, as a failed Job is.
func WithFailFast(on bool) Option {
	return func(w *settings) { w.failFast = on }
}

// WithGrace sets how long a crash loop, a failing image pull, missing configuration or a refusal to create pods may
// last before it counts as a failure. The default is 30 seconds.
func WithGrace(d time.Duration) Option {
	return func(w *settings) { w.grace = d }
}

// WithProgress has report called when an object is first seen, and whenever its state or message changes.
// Calls never overlap, and the wait pauses during each.
func WithProgress(report func(Status)) Option {
	if report == nil {
		return func(w *settings) { w.progress = nil }
	}
	var mu sync.Mutex
	return func(w *settings) {
		w.progress = func(s Status) {
			mu.Lock()
			defer mu.Unlock()
			report(s)
		}
	}
}
