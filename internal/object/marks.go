package object

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// KeepMark returns the annotation or label that forbids an object's deletion, in any tool's spelling, or "".
func KeepMark(obj metav1.Object) string {
	return cmp.Or(keepMark(obj.GetAnnotations()), keepMark(obj.GetLabels()))
}

func keepMark(marks map[string]string) string {
	for _, mark := range [][2]string{
		{manifest.AnnotationPrune, "keep"},
		{"helm.sh/resource-policy", "keep"},
		{"action.timoni.sh/prune", "disabled"},
		{"kustomize.toolkit.fluxcd.io/prune", "disabled"},
		{"argocd.argoproj.io/sync-options", "prune=false"},
		{"argocd.argoproj.io/sync-options", "delete=false"},
		{"kapp.k14s.io/delete-strategy", "orphan"},
		{"cli-utils.sigs.k8s.io/on-remove", "keep"},
		{"client.lifecycle.config.k8s.io/deletion", "detach"},
	} {
		for word := range strings.SplitSeq(marks[mark[0]], ",") {
			if strings.EqualFold(strings.TrimSpace(word), mark[1]) {
				return mark[0]
			}
		}
	}
	return ""
}

func readMarks(o *Object, t tree) (err error) {
	annotations := fields.Strings(t, "metadata", "annotations")
	o.Keep = keepMark(annotations) != "" || keepMark(fields.Strings(t, "metadata", "labels")) != ""
	o.CreateOnly = annotations[manifest.AnnotationCreateOnly] == "true"
	o.restartOnConfig = annotations[manifest.AnnotationRestartOnConfig] == "true"
	o.Recreate = annotations[manifest.AnnotationRecreate]
	o.Expires = Is(o.Ref, Job) && fields.Map(t, "spec")["ttlSecondsAfterFinished"] != nil
	if o.Ignore, err = fields.Parse(annotations[manifest.AnnotationIgnoreFields]); err != nil {
		return errs.Invalid("%s: %v", manifest.AnnotationIgnoreFields, err)
	}
	for _, p := range o.Ignore {
		for _, needed := range []fields.Path{fields.Names("apiVersion"), fields.Names("kind"), fields.Names("metadata", "name"),
			fields.Names("metadata", "namespace"), fields.Names("metadata", "labels", release.LabelName),
			fields.Names("metadata", "labels", release.LabelNamespace)} {
			if fields.Within(t, needed, p) {
				return errs.Invalid("%s: %s cannot be ignored, since davit needs %s", manifest.AnnotationIgnoreFields, fields.String(p), fields.String(needed))
			}
		}
	}
	return nil
}

// Ended reports whether a live Job or Pod has failed, and whether it has come to an end of either kind.
func Ended(live fields.Tree) (failed, finished bool) {
	has := func(conditions ...string) bool {
		return slices.ContainsFunc(fields.Items(live, "status", "conditions"), func(c tree) bool {
			return slices.Contains(conditions, fields.Text(c, "type")) && c["status"] == "True"
		})
	}
	failed = has("Failed", "FailureTarget") || fields.Text(live, "status", "phase") == "Failed"
	return failed, failed || has("Complete") || fields.Text(live, "status", "phase") == "Succeeded"
}
