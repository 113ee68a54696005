package timoni

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cuelang.org/go/cue"
	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/manifest"
)

// addStages makes a stage of each apply set that has objects, in the order in which they are written.
func addStages(bundle *manifest.Bundle, root cue.Value) error {
	sets, err := root.LookupPath(cue.ParsePath("timoni.apply")).Fields()
	if err != nil {
		return err
	}
	for sets.Next() {
		items, err := sets.Value().List()
		if err != nil {
			return err
		}
		stage := manifest.Stage{Name: sets.Selector().Unquoted()}
		for i := 0; items.Next(); i++ {
			objects, warnings, err := objectsIn(items.Value())
			if err != nil {
				return errors.Wrapf(err, "timoni.apply.%s[%d]", stage.Name, i)
			}
			stage.Objects = append(stage.Objects, objects...)
			bundle.Warnings = append(bundle.Warnings, warnings...)
		}
		if len(stage.Objects) > 0 {
			bundle.Stages = append(bundle.Stages, stage)
		}
	}
	bundle.Warnings = append(bundle.Warnings, unusedChecks(root, bundle.Stages)...)
	return nil
}

// objectsIn returns the object that item is, or the items of a Kubernetes list.
func objectsIn(item cue.Value) ([]manifest.Object, []string, error) {
	content, err := export(item)
	if err != nil || content == nil {
		return nil, nil, err
	}
	// Modules emit these for those who pipe the output through kustomize. No cluster serves them.
	if fields, _ := content.(manifest.Values); strings.HasPrefix(fmt.Sprint(fields["apiVersion"]), "kustomize.config.k8s.io/") {
		return nil, nil, nil
	}
	data, err := json.Marshal(content)
	if err != nil {
		return nil, nil, err
	}
	origin := originOf(item.LookupPath(cue.ParsePath("kind")))
	if origin.File == "" {
		origin = originOf(item)
	}
	objects, warnings, err := manifest.Parse(origin.File, data, manifest.WithGenerated(true))
	var fault *manifest.Error
	if errors.As(err, &fault) {
		return nil, nil, &manifest.Error{Origin: origin, Err: fault.Err} // its line is that of the JSON
	}
	for i := range objects {
		objects[i].Origin = origin
		translateActions(objects[i])
	}
	return objects, warnings, err
}

// translateActions adds davit's annotation for each of Timoni's actions, unless the module has set it itself.
// Timoni documents them as annotations, and obeys them as labels too.
func translateActions(obj manifest.Object) {
	for _, action := range []struct{ name, when, annotation, value string }{
		{"prune", "disabled", manifest.AnnotationPrune, "keep"},
		{"force", "enabled", manifest.AnnotationRecreate, "if-immutable"},
		{"one-off", "enabled", manifest.AnnotationCreateOnly, "true"},
		{"wait", "disabled", manifest.AnnotationWait, "skip"},
	} {
		key, annotations := "action.timoni.sh/"+action.name, obj.GetAnnotations()
		if strings.EqualFold(annotations[key], action.when) || strings.EqualFold(obj.GetLabels()[key], action.when) {
			obj.SetAnnotations(labels.Merge(labels.Set{action.annotation: action.value}, annotations))
		}
	}
}

// unusedChecks warns of the module's health checks that would have judged one of its objects.
func unusedChecks(root cue.Value, stages []manifest.Stage) []string {
	checks, err := root.LookupPath(cue.ParsePath("timoni.healthChecks")).Fields()
	if err != nil {
		return nil
	}
	var warnings []string
	for checks.Next() {
		group, _ := checks.Value().LookupPath(cue.ParsePath("group")).String()
		kind, _ := checks.Value().LookupPath(cue.ParsePath("kind")).String()
		judged := func(obj manifest.Object) bool {
			return obj.GroupVersionKind().Group == group && (kind == "" || obj.GetKind() == kind)
		}
		if slices.ContainsFunc(stages, func(s manifest.Stage) bool { return slices.ContainsFunc(s.Objects, judged) }) {
			warnings = append(warnings, fmt.Sprintf("the module's health check %q is not evaluated: its objects are judged by the default rules",
				checks.Selector().Unquoted()))
		}
	}
	return warnings
}

// originOf returns where v is written. It prefers the module's own files to the schemas that they vendor.
func originOf(v cue.Value) manifest.Origin {
	candidates := []cue.Value{v}
	if op, parts := v.Expr(); op == cue.AndOp {
		candidates = append(candidates, parts...)
	}
	var origin manifest.Origin
	for _, c := range candidates {
		if pos := c.Pos(); pos.IsValid() && (origin.File == "" || strings.HasPrefix(origin.File, "cue.mod/")) {
			origin = originAt(pos)
		}
	}
	return origin
}
