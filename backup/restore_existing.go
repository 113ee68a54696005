package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
)

// meet deals with an object that exists, and returns it as it is afterwards.
func (p *placing) meet(ctx context.Context, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	it := p.it
	if p.outcome == Created || p.outcome == Updated { // by an earlier try
		return live, nil
	}
	if it.position < 0 {
		p.outcome = Unchanged
		return live, nil
	}
	// A restore hands a release's object to its former managers last of all.
	if it.release != nil && halfRestored(live, it.saved) {
		p.outcome, p.reason, it.written, it.exact, it.unlinked = Updated, "an earlier restore had not finished it", !p.DryRun, false, true
		return live, nil
	}
	differences := p.differences(live, p.want)
	if automatic(it.Ref) {
		differences = slices.DeleteFunc(differences, func(d fields.Difference) bool { return d.New == nil })
	}
	if it.unlinked = len(differences) == 0 || restoredBefore(live); len(differences) == 0 {
		p.outcome = Unchanged
		// A restore that died has left the fields under its own manager.
		it.written = p.hasAppliers() && !p.DryRun && restoredBefore(live) && !restoredBefore(p.saved) && len(it.owners) == 0
		return live, nil
	}
	holder, held := holderOf(live)
	if wanted, _ := holderOf(p.want); held && holder != wanted && (!p.Overwrite || !p.OverwriteOwner) {
		p.outcome, p.reason, it.unlinked = Differs, "it belongs to release "+holder.String(), false
		return live, nil
	}
	if automatic(it.Ref) {
		return p.merge(ctx)
	}
	if reason := endangersData(live, p.want); is(it.Ref, "", kindVolume) && reason != "" {
		p.outcome, p.reason = Differs, reason
		return live, nil
	}
	// Defaults and admission may account for all of the difference, which only the server can tell.
	after, err := p.replace(ctx, live, true)
	if err == nil {
		differences = p.differences(live, after)
	}
	switch {
	case len(differences) == 0:
		p.outcome, it.unlinked = Unchanged, true
		return live, nil
	case apierrors.IsConflict(err), ctx.Err() != nil, retry.Transient(err):
		return nil, err
	case !p.Overwrite && !p.revives(live):
		p.outcome, p.reason = Differs, describe(differences)
		return live, nil
	case err == nil && !p.DryRun:
		after, err = p.replace(ctx, live, false)
	}
	if err == nil {
		p.outcome, p.reason, it.written, it.unlinked = Updated, describe(differences), !p.DryRun, true
	}
	return after, err
}

// revives reports whether live is a namespace that a restore made bare, and that this backup knows more of.
func (p *placing) revives(live *unstructured.Unstructured) bool {
	return is(p.it.Ref, "", kindNamespace) && restoredBefore(live) && len(live.GetManagedFields()) == 1 &&
		len(live.GetLabels()) == 1 && len(live.GetAnnotations()) == 0
}

func restoredBefore(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(live.GetManagedFields(), func(e fields.Entry) bool { return e.Manager == engine.ManagerRestore })
}

// halfRestored reports whether a restore wrote live, and did not get to give it the appliers that saved had.
func halfRestored(live *unstructured.Unstructured, saved *metav1.PartialObjectMetadata) bool {
	wanted, _ := holderOf(saved)
	holder, _ := holderOf(live)
	return holder.Name == wanted.Name && restoredBefore(live) &&
		slices.ContainsFunc(saved.ManagedFields, applied) && !slices.ContainsFunc(live.GetManagedFields(), applied)
}

// differences compares two forms of the object, leaving aside what the server and controllers keep on it.
func (p *placing) differences(from, to *unstructured.Unstructured) []fields.Difference {
	bare := func(obj *unstructured.Unstructured) tree {
		obj = obj.DeepCopy()
		if obj.GetUID() != "" { // the wanted form is clean already, and has no managers to tell what was chosen
			clean(obj, false)
		}
		delete(obj.Object, "status")
		delete(at(obj.Object, "metadata"), "finalizers")
		return obj.Object
	}
	return fields.Diff(bare(from), bare(to))
}

// describe names the fields, and never their values, which may be secret.
func describe(differences []fields.Difference) string {
	const shown = 3
	var paths []string
	for _, d := range differences[:min(len(differences), shown)] {
		paths = append(paths, fields.String(d.Path))
	}
	if more := len(differences) - shown; more > 0 {
		paths = append(paths, fmt.Sprintf("%d more", more))
	}
	return "the live object differs in " + strings.Join(paths, ", ")
}

// replace puts the wanted object in the place of live, which keeps its owners, its finalizers and what was
// allocated to it.
func (p *placing) replace(ctx context.Context, live *unstructured.Unstructured, dry bool) (*unstructured.Unstructured, error) {
	body := p.want.DeepCopy()
	for _, path := range allocated(live) {
		value, has := fields.Get(live.Object, path)
		// The server carries a Service's own over, and knows when a change of its type frees them.
		if _, set := fields.Get(body.Object, path); !has || set || is(p.it.Ref, "", kindService) {
			continue
		}
		var names []string
		for _, element := range path {
			names = append(names, *element.FieldName)
		}
		if err := unstructured.SetNestedField(body.Object, value, names...); err != nil {
			return nil, engine.Invalid("%s is not where it belongs", fields.String(path))
		}
	}
	body.SetResourceVersion(live.GetResourceVersion())
	body.SetOwnerReferences(live.GetOwnerReferences())
	body.SetFinalizers(live.GetFinalizers())
	if status, has := live.Object["status"]; has && body.Object["status"] == nil {
		body.Object["status"] = status
	}
	options := metav1.UpdateOptions{FieldManager: engine.ManagerRestore, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun(dry)}
	return p.send(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) { return p.user.Update(ctx, body, options) })
}

// merge adds the saved fields to an object that the cluster has made by itself.
func (p *placing) merge(ctx context.Context) (*unstructured.Unstructured, error) {
	patch, err := json.Marshal(p.want.Object)
	if err != nil {
		return nil, err
	}
	options := metav1.PatchOptions{FieldManager: engine.ManagerRestore, DryRun: dryRun(p.DryRun)}
	live, err := p.send(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return p.user.Patch(ctx, p.it.Ref.Name, types.MergePatchType, patch, options)
	})
	if err == nil {
		p.outcome, p.reason = Updated, "the cluster makes it by itself, so the saved fields are merged in"
		p.it.written, p.it.exact, p.it.unlinked = !p.DryRun, false, true
	}
	return live, err
}
