package helm

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

// output sorts a chart's documents into objects and hooks.
type output struct {
	crds, objects []manifest.Object
	hooks         []manifest.Hook
	warnings      []string
	// used is what the documents have taken of the limits.
	used struct{ documents, objects, weight int }
}

// documents splits text as Helm does, which forgives more than YAML: "---kind: Pod", or an indented first line.
func (o *output) documents(text string) ([]string, error) {
	if o.used.documents += strings.Count(text, "\n---"); o.used.documents > maxDocuments {
		return nil, overLimit(maxDocuments, "documents")
	}
	byKey := releaseutil.SplitManifests(text)
	docs := slices.Collect(maps.Keys(byKey))
	sort.Sort(releaseutil.BySplitManifestsOrder(docs))
	for i, key := range docs {
		docs[i] = byKey[key] + "\n"
	}
	return docs, nil
}

func (o *output) parse(file, text string) ([]manifest.Object, error) {
	objects, warnings, err := manifest.Parse(file, []byte(text), manifest.WithGenerated(true))
	o.warnings = append(o.warnings, warnings...)
	if o.used.objects += len(objects); o.used.objects > maxObjects {
		return nil, overLimit(maxObjects, "objects")
	}
	for _, obj := range objects {
		if o.used.weight += weigh(obj.Object); o.used.weight > maxWeight {
			return nil, overLimit(maxWeight, "values")
		}
	}
	return objects, invalid(err)
}

func (o *output) addCRDs(c *chart.Chart) error {
	for _, crd := range c.CRDObjects() {
		objects, err := o.parse(filepath.ToSlash(crd.Filename), string(crd.File.Data))
		if err != nil {
			return err
		}
		o.crds = append(o.crds, objects...)
	}
	return nil
}

func (o *output) addTemplate(file, text string) error {
	docs, err := o.documents(text)
	if err != nil {
		return errors.Wrap(err, file)
	}
	for i, doc := range docs {
		objects, err := o.parse(file, doc)
		if err != nil {
			return errors.Wrapf(err, "rendered document %d", i+1)
		}
		for _, obj := range objects {
			obj.Origin.Line = 0 // a line of the output is not a line of the template
			if _, isHook := obj.GetAnnotations()[helmrelease.HookAnnotation]; isHook {
				o.addHook(obj)
			} else {
				o.objects = append(o.objects, obj)
			}
		}
	}
	return nil
}

func (o *output) addHook(obj manifest.Object) {
	annotations := obj.GetAnnotations()
	hook := manifest.Hook{Object: obj, SelfContained: true}
	for _, event := range words(annotations[helmrelease.HookAnnotation]) {
		switch phase := manifest.Phase(strings.Replace(event, "-delete", "-uninstall", 1)); event {
		case "pre-install", "post-install", "pre-upgrade", "post-upgrade",
			"pre-rollback", "post-rollback", "pre-delete", "post-delete":
			if !slices.Contains(hook.Phases, phase) {
				hook.Phases = append(hook.Phases, phase)
			}
		case "test", "test-success", "test-failure":
		default:
			o.warnings = append(o.warnings, fmt.Sprintf("%s: %s is left out, as Helm leaves it out: there is no hook %q",
				obj.Origin, kube.RefOf(obj.Unstructured), event))
			return
		}
	}
	if len(hook.Phases) == 0 {
		return
	}
	hook.Weight, _ = strconv.Atoi(annotations[helmrelease.HookWeightAnnotation]) // as in Helm, 0 if malformed
	for _, policy := range words(annotations[helmrelease.HookDeleteAnnotation]) {
		switch helmrelease.HookDeletePolicy(policy) {
		case helmrelease.HookBeforeHookCreation:
			hook.Delete = append(hook.Delete, manifest.DeleteBeforeCreation)
		case helmrelease.HookSucceeded:
			hook.Delete = append(hook.Delete, manifest.DeleteOnSuccess)
		case helmrelease.HookFailed:
			hook.Delete = append(hook.Delete, manifest.DeleteOnFailure)
		}
	}
	o.hooks = append(o.hooks, hook)
}

func words(list string) []string {
	parts := strings.Split(strings.ToLower(list), ",")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	return parts
}

// stages returns crds/ and then the templates' objects, in Helm's order. Helm lets a chart repeat an object:
// a template's replaces an earlier one, and one in crds/ is skipped if it is already there.
func (o *output) stages(namespace string) []manifest.Stage {
	id := func(obj manifest.Object) kube.Ref {
		ref := kube.RefOf(obj.Unstructured)
		ref.Namespace = cmp.Or(ref.Namespace, namespace)
		return ref
	}
	seen := map[kube.Ref]manifest.Origin{}
	var objects []manifest.Object
	for _, obj := range slices.Backward(o.objects) {
		if later, repeated := seen[id(obj)]; repeated && obj.GetName() != "" {
			o.warnings = append(o.warnings, fmt.Sprintf("%s: %s is defined again in %s, which wins", obj.Origin, kube.RefOf(obj.Unstructured), later))
			continue
		}
		seen[id(obj)], objects = obj.Origin, append(objects, obj)
	}
	slices.Reverse(objects)
	slices.SortStableFunc(objects, byKind)
	for _, hook := range o.hooks {
		seen[id(hook.Object)] = hook.Object.Origin
	}
	var all []manifest.Object
	for _, crd := range o.crds {
		if _, repeated := seen[id(crd)]; !repeated {
			seen[id(crd)], all = crd.Origin, append(all, crd)
		}
	}
	if all = append(all, objects...); len(all) == 0 {
		return nil
	}
	return []manifest.Stage{{Objects: all}}
}

// sortedHooks returns the hooks in the order in which Helm runs them: by weight, name and kind.
func (o *output) sortedHooks() []manifest.Hook {
	return slices.SortedStableFunc(slices.Values(o.hooks), func(a, b manifest.Hook) int {
		return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Object.GetName(), b.Object.GetName()), byKind(a.Object, b.Object))
	})
}

func byKind(a, b manifest.Object) int {
	rank := func(obj manifest.Object) int {
		if i := slices.Index(releaseutil.InstallOrder, obj.GetKind()); i >= 0 {
			return i
		}
		return len(releaseutil.InstallOrder)
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.GetKind(), b.GetKind()))
}
