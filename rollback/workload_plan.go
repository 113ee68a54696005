package rollback

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/release"
)

// plan finds the target and fills in the result. For a dry run or an approval it has the server judge the change.
func (u *undo) plan(ctx context.Context, number int64) error {
	live, history, err := u.read(ctx)
	if err != nil {
		return err
	}
	if err := mayRoll(live); err != nil {
		return err
	}
	if u.target, err = pick(history, number); err != nil {
		return err
	}
	u.live = live
	u.result = &WorkloadResult{
		Ref: u.ref, Revision: u.target.Revision, Template: u.target.Template,
		Skipped: u.target.Current || u.has(live, u.target.raw),
	}
	if u.result.Plan, err = u.describe(); err != nil {
		return err
	}
	u.result.Release, u.manager = u.owner(ctx)
	if u.result.Skipped {
		return nil
	}
	if u.manager != "" {
		u.warn(ctx, "it belongs to release %s, so this is drift, and the next upgrade restores the manifest: to keep the old template, roll the release back",
			u.result.Release)
	}
	if u.settings.DryRun || u.settings.Approve != nil {
		return u.setTemplate(ctx, true)
	}
	return nil
}

func mayRoll(live *unstructured.Unstructured) error {
	if live.GetDeletionTimestamp() != nil {
		return errs.New(release.ErrNotFound, "it is being deleted")
	}
	if paused, _, _ := unstructured.NestedBool(live.Object, "spec", "paused"); paused {
		return errs.New(ErrPaused, "it is paused: resume it first, as with `kubectl rollout resume`")
	}
	return nil
}

func (u *undo) describe() (*release.Plan, error) {
	change := release.Change{Ref: u.ref, Action: release.ActionUnchanged, Reason: fmt.Sprintf("it already has the template of revision %d", u.target.Revision)}
	if !u.result.Skipped {
		change.Action, change.Reason = release.ActionUpdate, fmt.Sprintf("back to the template of revision %d", u.target.Revision)
		for _, d := range fields.Diff(u.templateIn(u.live.Object), u.target.raw) {
			path := slices.Concat(fields.Names("spec", "template"), d.Path)
			change.Diff = append(change.Diff, release.FieldDiff{Path: fields.String(path), Live: fields.YAML(d.Old), Wanted: fields.YAML(d.New)})
		}
	}
	templates, err := json.Marshal([]template{u.templateIn(u.live.Object), u.target.raw})
	sum := sha256.Sum256(append(templates, u.live.GetUID()...))
	return &release.Plan{Operation: release.OperationRollback, Changes: []release.Change{change}, Digest: hex.EncodeToString(sum[:16])}, err
}
