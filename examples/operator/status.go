package main

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const (
	conditionReady = "Ready"
	// maxNote is the most that an event may say.
	maxNote = 1024
)

// setReady writes the status only if that changes it, so that a quiet fleet makes no write.
func (r *reconciler) setReady(ctx context.Context, rel *Release, status metav1.ConditionStatus, reason, message string, revision int) error {
	next := rel.clone()
	next.Status.Revision = revision
	changed := meta.SetStatusCondition(&next.Status.Conditions, metav1.Condition{
		Type: conditionReady, Status: status, Reason: reason, Message: message, ObservedGeneration: rel.Generation,
	})
	if !changed && revision == rel.Status.Revision {
		return nil
	}
	// The reply may hold a newer spec, which this run must not take for the one that it reports on.
	if err := r.Status().Patch(ctx, next, client.MergeFrom(rel)); err != nil {
		return err
	}
	rel.Status = next.Status
	return nil
}

// failed reports err, in which davit has masked all Secret values, and returns it so that the run is tried again.
func (r *reconciler) failed(ctx context.Context, rel *Release, reason string, err error) error {
	message := err.Error()
	message = strings.ToValidUTF8(message[:min(len(message), maxNote)], "")
	r.events.Eventf(rel, nil, corev1.EventTypeWarning, reason, "Reconcile", "%s", message)
	return errors.Join(err, r.setReady(ctx, rel, metav1.ConditionFalse, reason, message, rel.Status.Revision))
}

func reasonFor(err error) string {
	var unready *wait.Error
	switch {
	case errors.Is(err, release.ErrInvalid), errors.Is(err, release.ErrImmutable):
		return "Invalid"
	case errors.Is(err, release.ErrOwnership):
		return "OwnedByAnother"
	case errors.Is(err, kube.ErrUnreachable):
		return "Unreachable"
	case errors.As(err, &unready):
		return "NotReady"
	}
	return "Failed"
}
