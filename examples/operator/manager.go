package main

import (
	"context"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

const operatorName = "release-operator"

// newManager installs the CRD, and returns a manager that reconciles Releases while it is the leader.
func newManager(ctx context.Context, cfg *rest.Config, o options) (ctrl.Manager, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1 // the server's own fairness sets the pace
	// Replicas that start together queue on this release's lock.
	setup, err := davit.New(cfg)
	if err != nil {
		return nil, err
	}
	_, err = upgrade.New(setup).Upgrade(ctx, release.Key{Namespace: o.namespace, Name: operatorName}, manifest.YAML(definition),
		upgrade.WithInstall(true), davit.WithCreateNamespace(true))
	if err != nil {
		return nil, errors.Wrap(err, "installing the CRD")
	}

	mgr, err := ctrl.NewManager(cfg, ctrl.Options{
		Scheme:  newScheme(),
		Metrics: metricsserver.Options{BindAddress: o.metrics},
		// A cache of Secrets would hold every release's records.
		Client:         client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}}},
		LeaderElection: true, LeaderElectionID: operatorName, LeaderElectionNamespace: o.namespace, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: &o.lease, RenewDeadline: new(o.lease * 2 / 3), RetryPeriod: new(o.lease / 8),
	})
	if err != nil {
		return nil, err
	}
	clusters, err := newClusters(cfg, mgr.GetClient(),
		davit.WithOwner(operatorName), davit.WithTimeout(o.timeout), davit.WithLockTTL(o.lease), davit.WithEvents(newMetrics()))
	if err != nil {
		return nil, err
	}
	return mgr, ctrl.NewControllerManagedBy(mgr).
		For(&Release{}).
		WithEventFilter(predicate.GenerationChangedPredicate{}). // a deletion changes the generation too
		WithOptions(controller.Options{
			MaxConcurrentReconciles: o.workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](time.Second, o.resync),
		}).
		Complete(&reconciler{Client: mgr.GetClient(), clusters: clusters, events: mgr.GetEventRecorder(operatorName), resync: o.resync})
}
