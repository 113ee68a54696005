package rollback

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/release"
)

func (u *undo) write(ctx context.Context) error {
	if u.result.Skipped {
		return nil
	}
	if err := u.setTemplate(ctx, false); err != nil {
		return err
	}
	u.result.Changed = true
	u.Emit(ctx, release.Event{Type: release.EventObject, Ref: u.ref, Action: release.ActionUpdate})
	if err := u.handOver(ctx); err != nil {
		u.warn(ctx, "a report of drift may miss fields that the undo added, though the next upgrade removes them: %v", err)
	}
	return nil
}

// setTemplate replaces the template, unless someone else has changed it since it was read.
// Other changes, such as a controller's to the status or an autoscaler's to the replicas, are kept.
func (u *undo) setTemplate(ctx context.Context, dryRun bool) error {
	uid, planned := u.live.GetUID(), u.templateIn(u.live.Object)
	return u.patch(ctx, dryRun, func() ([]operation, error) {
		switch {
		case u.live.GetUID() != uid:
			return nil, errs.New(release.ErrConflict, "it was deleted and made again during the undo, and is left as it is")
		case u.has(u.live, u.target.raw): // perhaps by this very patch, whose reply was lost
			return nil, nil
		case !u.has(u.live, planned):
			return nil, errs.New(release.ErrConflict, "someone else changed its pod template during the undo, and that change stays")
		}
		return append(u.markDrift(), set("/spec/template", u.target.raw), set("/metadata/annotations", u.annotations())), mayRoll(u.live)
	})
}

// annotations returns the workload's annotations after the undo. The change cause follows the template, or the
// controller would copy the abandoned revision's onto the restored one. kubectl restores all of a Deployment's
// annotations, which would also drop a keep mark that was added since.
func (u *undo) annotations() map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, u.live.GetAnnotations())
	delete(annotations, annotationChangeCause)
	if cause := cmp.Or(u.settings.Description, u.target.ChangeCause); cause != "" {
		annotations[annotationChangeCause] = cause
	}
	maps.Copy(annotations, u.settings.Annotations)
	return annotations
}

// operation is a step of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func set(path string, value any) operation { return operation{Op: "add", Path: path, Value: value} }

// patch sends what edit makes of u.live, if anything, on the condition that the workload is still at that
// version. If it is not, patch reads it again and starts over.
func (u *undo) patch(ctx context.Context, dryRun bool, edit func() ([]operation, error)) error {
	options := metav1.PatchOptions{FieldManager: object.ManagerUndo}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	stale := false
	return retry.While(ctx, apierrors.IsConflict, func() error {
		if stale {
			live, err := u.get(ctx)
			if err != nil {
				return err
			}
			u.live = live
		}
		stale = true
		operations, err := edit()
		if err != nil || len(operations) == 0 {
			return err
		}
		body, err := json.Marshal(append(operations, set("/metadata/resourceVersion", u.live.GetResourceVersion())))
		if err != nil {
			return err
		}
		written, err := apiserver.Call(ctx, u.engine.API, func() (*unstructured.Unstructured, error) {
			return u.client(u.resource).Patch(ctx, u.ref.Name, types.JSONPatchType, body, options)
		})
		switch {
		case apierrors.IsNotFound(err):
			return errs.Tag(release.ErrNotFound, err)
		case err == nil && !dryRun:
			u.live = written
		}
		return err
	})
}
