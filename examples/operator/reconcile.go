package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/upgrade"
)

const finalizer = "fleet.example.com/uninstall"

type reconciler struct {
	client.Client
	clusters *clusters
	events   events.EventRecorder
	resync   time.Duration
}

// Reconcile keeps no state of its own: davit's records tell any replica where the last one stopped.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	rel := &Release{}
	if err := r.Get(ctx, req.NamespacedName, rel); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if rel.DeletionTimestamp != nil && !controllerutil.ContainsFinalizer(rel, finalizer) {
		return ctrl.Result{}, nil
	}
	target, err := r.clusters.clientFor(ctx, rel)
	if err != nil {
		return ctrl.Result{}, r.failed(ctx, rel, "BadKubeconfig", err)
	}
	if rel.DeletionTimestamp != nil {
		return ctrl.Result{}, r.uninstall(ctx, rel, target)
	}
	if err := r.deploy(ctx, rel, target); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: wait.Jitter(r.resync, 0.1)}, nil
}

// deploy needs one call to install, to upgrade, to finish a dead leader's run, to mend drift, or to do nothing.
func (r *reconciler) deploy(ctx context.Context, rel *Release, target *davit.Client) error {
	if err := r.editFinalizers(ctx, rel, controllerutil.AddFinalizer); err != nil {
		return err
	}
	if ready := meta.FindStatusCondition(rel.Status.Conditions, conditionReady); ready == nil || ready.ObservedGeneration != rel.Generation {
		if err := r.setReady(ctx, rel, metav1.ConditionUnknown, "Deploying", "", rel.Status.Revision); err != nil {
			return err
		}
	}
	result, err := upgrade.New(target).Upgrade(ctx, client.ObjectKeyFromObject(rel), manifest.YAML([]byte(rel.Spec.Manifests)),
		upgrade.WithInstall(true), davit.WithCreateNamespace(true))
	if err != nil {
		return r.failed(ctx, rel, reasonFor(err), err)
	}
	switch revision := result.Release.Revision; {
	case revision != rel.Status.Revision:
		r.events.Eventf(rel, nil, corev1.EventTypeNormal, "Deployed", "Deploy", "revision %d: %s", revision, result.Plan)
	case result.Changed:
		r.events.Eventf(rel, nil, corev1.EventTypeNormal, "DriftMended", "Mend", "%s", result.Plan)
	}
	return r.setReady(ctx, rel, metav1.ConditionTrue, "Deployed", "", result.Release.Revision)
}

func (r *reconciler) uninstall(ctx context.Context, rel *Release, target *davit.Client) error {
	if _, err := install.New(target).Uninstall(ctx, client.ObjectKeyFromObject(rel)); err != nil {
		return r.failed(ctx, rel, "UninstallFailed", err)
	}
	r.events.Eventf(rel, nil, corev1.EventTypeNormal, "Uninstalled", "Uninstall", "the release is gone")
	return client.IgnoreNotFound(r.editFinalizers(ctx, rel, controllerutil.RemoveFinalizer))
}

func (r *reconciler) editFinalizers(ctx context.Context, rel *Release, edit func(client.Object, string) bool) error {
	before := rel.clone()
	if !edit(rel, finalizer) {
		return nil
	}
	return r.Patch(ctx, rel, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
