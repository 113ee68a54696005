package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/davit/davit/release"
)

// newMetrics returns an event callback that feeds the manager's metrics. No label names a release, so the
// number of series does not grow with the fleet.
func newMetrics() func(release.Event) {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "davit", Name: name, Help: help}, labels)
		metrics.Registry.MustRegister(c)
		return c
	}
	runs := counter("runs_total", "Calls that have ended, those that changed nothing included.", "operation", "result")
	objects := counter("objects_total", "Actions carried out on objects.", "action")
	queued := counter("queued_total", "Times that a run had to wait for another holder's lock.", "operation")
	return func(e release.Event) {
		switch {
		case e.Type == release.EventFinished && e.Err == nil:
			runs.WithLabelValues(string(e.Operation), "success").Inc()
		case e.Type == release.EventFinished:
			runs.WithLabelValues(string(e.Operation), "failure").Inc()
		case e.Type == release.EventObject:
			objects.WithLabelValues(string(e.Action)).Inc()
		case e.Type == release.EventQueued:
			queued.WithLabelValues(string(e.Operation)).Inc()
		}
	}
}
