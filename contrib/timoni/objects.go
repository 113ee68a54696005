package timoni

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cuelang.org/go/cue"
	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/manifest"
)

type applySet struct {
	Name  string
	Items []item
}

// item is an object, or a Kubernetes list. JSON is empty if there is nothing to apply.
type item struct {
	Origin manifest.Origin
	JSON   []byte
}

type healthCheck struct{ Name, Group, Kind string }

// applySets returns the sets in the order in which they are written.
func applySets(root cue.Value) (all []applySet, _ error) {
	sets, err := root.LookupPath(cue.ParsePath("timoni.apply")).Fields()
	if err != nil {
		return nil, err
	}
	for sets.Next() {
		items, err := sets.Value().List()
		if err != nil {
			return nil, err
		}
		set := applySet{Name: sets.Selector().Unquoted()}
		for items.Next() {
			it, err := exportItem(items.Value())
			if err != nil {
				return nil, errors.Wrapf(err, "timoni.apply.%s[%d]", set.Name, len(set.Items))
			}
			set.Items = append(set.Items, it)
		}
		all = append(all, set)
	}
	return all, nil
}

func exportItem(v cue.Value) (it item, _ error) {
	content, err := export(v)
	if err != nil || content == nil {
		return it, err
	}
	// Modules emit these for those who pipe the output through kustomize. No cluster serves them.
	if fields, _ := content.(manifest.Values); strings.HasPrefix(fmt.Sprint(fields["apiVersion"]), "kustomize.config.k8s.io/") {
		return it, nil
	}
	if it.Origin = originOf(v.LookupPath(cue.ParsePath("kind"))); it.Origin.File == "" {
		it.Origin = originOf(v)
	}
	it.JSON, err = json.Marshal(content)
	return it, err
}

func healthChecks(root cue.Value) (all []healthCheck) {
	for checks, err := root.LookupPath(cue.ParsePath("timoni.healthChecks")).Fields(); err == nil && checks.Next(); {
		group, _ := checks.Value().LookupPath(cue.ParsePath("group")).String()
		kind, _ := checks.Value().LookupPath(cue.ParsePath("kind")).String()
		all = append(all, healthCheck{checks.Selector().Unquoted(), group, kind})
	}
	return all
}

// addStages makes a stage of each apply set that has objects.
func addStages(ctx context.Context, bundle *manifest.Bundle, b built) error {
	for _, set := range b.Sets {
		stage := manifest.Stage{Name: set.Name}
		for i, it := range set.Items {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			objects, warnings, err := objectsIn(it)
			if err != nil {
				return errors.Wrapf(invalid(err), "timoni.apply.%s[%d]", set.Name, i)
			}
			stage.Objects = append(stage.Objects, objects...)
			bundle.Warnings = append(bundle.Warnings, warnings...)
		}
		if len(stage.Objects) > 0 {
			bundle.Stages = append(bundle.Stages, stage)
		}
	}
	bundle.Warnings = append(bundle.Warnings, unusedChecks(b.Checks, bundle.Objects())...)
	return nil
}

func objectsIn(it item) ([]manifest.Object, []string, error) {
	if len(it.JSON) == 0 {
		return nil, nil, nil
	}
	objects, warnings, err := manifest.Parse(it.Origin.File, it.JSON, manifest.WithGenerated(true))
	var fault *manifest.Error
	if errors.As(err, &fault) {
		return nil, nil, &manifest.Error{Origin: it.Origin, Err: fault.Err} // its line is that of the JSON
	}
	for i := range objects {
		objects[i].Origin = it.Origin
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
func unusedChecks(checks []healthCheck, objects []manifest.Object) (warnings []string) {
	for _, c := range checks {
		if slices.ContainsFunc(objects, func(obj manifest.Object) bool {
			return obj.GroupVersionKind().Group == c.Group && (c.Kind == "" || obj.GetKind() == c.Kind)
		}) {
			warnings = append(warnings, fmt.Sprintf("the module's health check %q is not evaluated: its objects are judged by the default rules", c.Name))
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
