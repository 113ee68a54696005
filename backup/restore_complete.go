package backup

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fields"
)

// complete makes the writes that follow an object's own. Each looks first whether it is needed.
func (p *placing) complete(ctx context.Context, live *unstructured.Unstructured) (err error) {
	it := p.it
	if it.finished && it.written {
		if live, err = p.finishJob(ctx, live); err != nil {
			return errors.Wrap(err, "marking it as finished")
		}
		p.reason = "it is marked as finished, and is not run again"
	}
	// A restore that died may have left it without a status, but one that a controller has set since is newer.
	status, lacks := p.want.Object["status"], live.Object["status"] == nil && restoredBefore(live)
	if status != nil && (it.written || lacks) && !reflect.DeepEqual(status, live.Object["status"]) {
		if live, err = p.setStatus(ctx, live, status); err != nil {
			return errors.Wrap(err, "restoring its status")
		}
	}
	if it.written && p.hasAppliers() {
		if live, err = p.handBack(ctx, live); err != nil {
			return errors.Wrap(err, "handing its fields back to their managers")
		}
	}
	if it.release != nil {
		it.live = metadataOf(live)
	}
	return nil
}

// hasAppliers reports whether anyone will apply the object again, and so cares who holds its fields.
func (p *placing) hasAppliers() bool {
	return p.it.release != nil || slices.ContainsFunc(p.saved.GetManagedFields(), applied)
}

func applied(e fields.Entry) bool {
	return e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
}

func (p *placing) setStatus(ctx context.Context, live *unstructured.Unstructured, status any) (*unstructured.Unstructured, error) {
	body := live.DeepCopy()
	body.Object["status"] = status
	after, err := p.send(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return p.own.UpdateStatus(ctx, body, metav1.UpdateOptions{FieldManager: engine.ManagerRestore})
	})
	if apierrors.IsNotFound(err) { // its kind has no such subresource, so the status went with the object
		return live, nil
	}
	return after, err
}

// finishJob gives a Job that was made suspended its saved outcome, after which its controller passes over it.
func (p *placing) finishJob(ctx context.Context, live *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
	if !finished(live) {
		if live, err = p.setStatus(ctx, live, p.saved.Object["status"]); err != nil {
			return nil, err
		}
	}
	if at(live.Object, "spec")["suspend"] != true || at(p.want.Object, "spec")["suspend"] == true {
		return live, nil
	}
	return p.patch(ctx, tree{"spec": tree{"suspend": false}})
}

// handBack gives an object the managers that it had when it was saved. A release's then holds exactly
// the fields of its manifest, controllers hold what they filled in, and nobody holds the defaults: so a later
// upgrade neither blanks the former nor leaves the latter behind.
func (p *placing) handBack(ctx context.Context, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	ofStatus := func(e fields.Entry) bool { return e.Subresource == "status" }
	entries := slices.DeleteFunc(p.saved.GetManagedFields(), ofStatus)
	if len(entries) == 0 || p.saved.GetAPIVersion() != p.want.GetAPIVersion() || p.saved.GetKind() != p.want.GetKind() {
		return live, nil
	}
	// With the same UID and the same entry, its release would not see that the contents have changed.
	for i, e := range entries {
		if !p.it.exact && live.GetUID() == p.saved.GetUID() && applied(e) && e.Time != nil {
			entries[i].Time = &metav1.Time{Time: e.Time.Add(-time.Second)}
		}
	}
	entries = append(entries, slices.DeleteFunc(live.GetManagedFields(), func(e fields.Entry) bool { return !ofStatus(e) })...)
	return p.patch(ctx, tree{"metadata": tree{"uid": live.GetUID(), "managedFields": entries}})
}

func (p *placing) patch(ctx context.Context, changes tree) (*unstructured.Unstructured, error) {
	body, err := json.Marshal(changes)
	if err != nil {
		return nil, err
	}
	return p.send(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return p.own.Patch(ctx, p.it.Ref.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: engine.ManagerRestore})
	})
}

// reclaimVolume points a claim at the volume that it had, if that is in the backup or still retained for it.
// Otherwise the claim could be given a new, empty volume while its data lay in the old one.
func (p *placing) reclaimVolume(ctx context.Context, claim *unstructured.Unstructured) error {
	name := text(p.saved.Object, "spec", "volumeName")
	if name == "" {
		return nil
	}
	volumes := p.engine.Cluster().Typed().CoreV1().PersistentVolumes()
	volume, err := engine.Call(ctx, p.engine, func() (*corev1.PersistentVolume, error) { return volumes.Get(ctx, name, metav1.GetOptions{}) })
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		if p.byRef[volumeRef(name)] == nil || apierrors.IsForbidden(err) {
			return nil
		}
	case err != nil:
		return errors.Wrapf(err, "reading volume %s", name)
	case volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.Namespace != claim.GetNamespace() || volume.Spec.ClaimRef.Name != claim.GetName():
		return nil
	case volume.Spec.ClaimRef.UID == "":
	case volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain,
		// The claim that it was released from may be one that an earlier restore made.
		volume.Spec.ClaimRef.UID != p.saved.GetUID() && volume.Status.Phase != corev1.VolumeReleased:
		return nil
	default:
		volume.Spec.ClaimRef.UID, volume.Spec.ClaimRef.ResourceVersion = "", ""
		options := metav1.UpdateOptions{FieldManager: engine.ManagerRestore, DryRun: dryRun(p.DryRun)}
		if _, err := engine.Call(ctx, p.engine, func() (*corev1.PersistentVolume, error) { return volumes.Update(ctx, volume, options) }); err != nil {
			return errors.Wrapf(err, "freeing volume %s for it", name)
		}
	}
	if text(claim.Object, "spec", "volumeName") == "" { // or else the name would pass for the user's choice from now on
		annotations := map[string]string{annotationBoundForUser: "yes"}
		maps.Copy(annotations, claim.GetAnnotations())
		claim.SetAnnotations(annotations)
	}
	return unstructured.SetNestedField(claim.Object, name, "spec", "volumeName")
}

// endangersData says why overwriting a volume could have its data deleted, or returns "".
func endangersData(live, want *unstructured.Unstructured) string {
	claimOf := func(volume *unstructured.Unstructured) string {
		return text(volume.Object, "spec", "claimRef", "namespace") + "/" + text(volume.Object, "spec", "claimRef", "name")
	}
	retained := func(volume *unstructured.Unstructured) bool {
		return text(volume.Object, "spec", "persistentVolumeReclaimPolicy") == string(corev1.PersistentVolumeReclaimRetain)
	}
	switch {
	case text(live.Object, "spec", "claimRef", "uid") != "" && claimOf(live) != claimOf(want):
		return "it holds the data of claim " + claimOf(live)
	case retained(live) && !retained(want):
		return "it is retained now, and the saved reclaim policy could have its data deleted"
	}
	return ""
}
