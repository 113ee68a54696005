package manifest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

// Render renders src and makes the result ready to install. Objects that are annotated as hooks move to Hooks or
// Tests, stages are split by their objects' stage annotations, and empty stages are dropped. Everything that can be
// checked without a cluster is: the error lists every problem and matches ErrInvalid.
//
// The bundle shares its objects and values with the source, so copy one before changing it.
func Render(ctx context.Context, src Source, in Input) (*Bundle, error) {
	in, err := in.untyped()
	if err != nil {
		return nil, &Error{Err: errors.Wrap(err, "values")}
	}
	given := MergeValues(in.Values) // in plain maps and lists, whatever Go types they came in
	if isSOPS(given) {
		return nil, encryptedValues(Origin{})
	}
	raw, err := call(ctx, src, in)
	switch {
	case err != nil && ctx.Err() == nil && holds(given, sopsPrefix, 0):
		return nil, errors.WithMessage(err, "some values are encrypted with SOPS")
	case err != nil:
		return nil, err
	case deploysCiphertext(raw, given):
		return nil, encryptedValues(Origin{})
	}
	count := len(raw.Hooks)
	for _, stage := range raw.Stages {
		count += len(stage.Objects)
	}
	a := arranger{in: in, seen: make(map[identity]Origin, min(count, maxObjects))}
	if len(in.Values) > 0 && raw.Values == nil {
		a.add(&Error{Err: errors.Wrap(ErrNoValues, "leave the values out, or use a chart or a module")})
	}
	for _, hook := range raw.Hooks {
		if obj, _, ok := a.admit(hook.Object); ok {
			hook.Object = obj
			a.addHook(hook)
		}
	}
	for _, test := range raw.Tests {
		if obj, _, ok := a.admit(test.Object); ok {
			test.Object = obj
			a.addTest(test)
		}
	}
	for _, stage := range raw.Stages {
		a.addStage(stage)
	}
	if err := cmp.Or(a.overLimit, a.err()); err != nil {
		return nil, err
	}
	out := *raw
	out.Stages, out.Hooks, out.Tests, out.Warnings = a.stages, a.hooks, a.tests, slices.Concat(raw.Warnings, a.warnings)
	return &out, nil
}

// call renders a source that may be anybody's.
func call(ctx context.Context, src Source, in Input) (*Bundle, error) {
	if f, isFunc := src.(SourceFunc); src == nil || (isFunc && f == nil) {
		return nil, invalid(Origin{}, "the source is nil: pass one, such as manifest.Path(folder)")
	}
	if err := ctx.Err(); err != nil {
		return nil, errors.Wrap(err, "render")
	}
	b, err := src.Render(ctx, in)
	if err == nil && b == nil {
		err = invalid(Origin{}, "the source, a %T, returned neither a bundle nor an error", src)
	}
	return b, err
}

// identity is an object, or a hook in one of its phases.
type identity struct {
	kube.Ref
	phase Phase
}

// arranger checks a source's objects and sorts them into stages and hooks.
type arranger struct {
	findings
	in        Input
	checker   stringChecker
	budget    budget
	overLimit error
	seen      map[identity]Origin
	// generated counts the hooks that have been named after each generateName.
	generated map[string]int

	stages       []Stage
	hooks, tests []Hook
}

// admit checks an object by itself.
func (a *arranger) admit(obj Object) (Object, directives, bool) {
	if a.overLimit != nil {
		return obj, directives{}, false
	}
	var s size
	if obj.Unstructured == nil || !s.measure(obj.Object, 0) {
		var err error
		if obj, err = cloneObject(obj); err != nil {
			a.add(err)
			return obj, directives{}, false
		}
		s = size{}
		s.measure(obj.Object, 0)
	}
	if err := a.budget.spend(s.bytes, s.weight, 1); err != nil {
		a.overLimit = &Error{Origin: obj.Origin, Err: err}
		return obj, directives{}, false
	}
	wrong := a.checker.check(obj.Object, nil)
	for _, field := range wrong {
		a.failf(obj.Origin, "%s: %s", describe(obj), field.text)
	}
	if len(wrong) > 0 {
		return obj, directives{}, false
	}
	err := checkIdentity(obj)
	a.add(err)
	return obj, readDirectives(obj, &a.findings), err == nil
}

func (a *arranger) addStage(stage Stage) {
	parts := map[int][]Object{}
	for _, obj := range stage.Objects {
		obj, d, ok := a.admit(obj)
		annotated := func(key string) bool { return fields.Map(obj.Object, "metadata", "annotations")[key] != nil }
		switch {
		case !ok:
		case len(d.hook.Phases) > 0:
			if annotated(AnnotationStage) {
				a.warnf(obj.Origin, "%s: %s has no effect on a hook: use %s", describe(obj), AnnotationStage, AnnotationHookWeight)
			}
			d.hook.Object = obj
			hook, test := d.hook.apart()
			if len(hook.Phases) > 0 {
				a.addHook(hook)
			}
			if len(test.Phases) > 0 {
				a.addTest(test)
			}
		case annotated(AnnotationHook):
			// Its phases are wrong, which has been reported.
		case obj.GetName() == "":
			a.failf(obj.Origin, "%s: only a hook may have just a generateName: add metadata.name", describe(obj))
		default:
			if annotated(AnnotationHookWeight) || annotated(AnnotationHookDelete) {
				a.warnf(obj.Origin, "%s is no hook, so its hook annotations have no effect: add %s", describe(obj), AnnotationHook)
			}
			a.claim(obj, "")
			parts[d.stage] = append(parts[d.stage], obj)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(parts)) {
		name := stage.Name
		if len(parts) > 1 {
			name = strings.TrimPrefix(name+"/"+strconv.Itoa(number), "/")
		}
		a.stages = append(a.stages, Stage{Name: name, Objects: parts[number]})
	}
}

func (a *arranger) addHook(hook Hook) {
	if hook.Object.GetName() == "" {
		hook.Object = a.named(hook.Object, "")
	}
	obj := hook.Object
	hook.Phases, hook.Delete = slices.Clone(hook.Phases), slices.Clone(hook.Delete)
	if len(hook.Phases) == 0 {
		a.failf(obj.Origin, "%s: the hook would never run: give it a phase", describe(obj))
	}
	for i, phase := range hook.Phases {
		if want := oneOf(phase, phases()...); want != "" {
			a.failf(obj.Origin, "%s: the hook's phase is %q: use %s", describe(obj), phase, want)
		} else if !slices.Contains(hook.Phases[:i], phase) {
			a.claim(obj, phase)
		}
	}
	a.checkPolicies(hook)
	a.hooks = append(a.hooks, hook)
}

func (a *arranger) addTest(test Hook) {
	if test.Object.GetName() == "" {
		test.Object = a.named(test.Object, "/test") // counted apart, so that a test renames no hook
	}
	if test.Phases, test.Delete = []Phase{Test}, slices.Clone(test.Delete); !test.SelfContained { // sub-charts' tests may share a name
		a.claim(test.Object, Test)
	}
	a.checkPolicies(test)
	a.tests = append(a.tests, test)
}

func (a *arranger) checkPolicies(hook Hook) {
	for _, policy := range hook.Delete {
		if want := oneOf(policy, deletePolicies()...); want != "" {
			a.failf(hook.Object.Origin, "%s: the hook's delete policy is %q: use %s", describe(hook.Object), policy, want)
		}
	}
}

// named returns a copy of obj with a name in place of its generateName. The name is the same in every run of the
// release, so that a hook that a run left behind is found by the next, and differs between releases.
func (a *arranger) named(obj Object, series string) Object {
	const suffixLength, maxLength = 5, 63
	prefix := obj.GetGenerateName()
	if a.generated == nil {
		a.generated = map[string]int{}
	}
	a.generated[prefix+series]++
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s/%d", a.in.Namespace, a.in.Name, prefix+series, a.generated[prefix+series]))
	fields, metadata := maps.Clone(obj.Object), maps.Clone(fields.Map(obj.Object, "metadata"))
	metadata["name"] = prefix[:min(len(prefix), maxLength-suffixLength)] + fmt.Sprintf("%x", sum)[:suffixLength]
	delete(metadata, "generateName")
	fields["metadata"] = metadata
	obj.Unstructured = &unstructured.Unstructured{Object: fields}
	return obj
}

// claim reports obj if it was seen before: in the given phase, or with none among the ordinary objects.
func (a *arranger) claim(obj Object, phase Phase) {
	id := identity{Ref: kube.RefOf(obj.Unstructured), phase: phase}
	id.Namespace = cmp.Or(id.Namespace, a.in.Namespace)
	first, taken := a.seen[id]
	if !taken {
		a.seen[id] = obj.Origin
		return
	}
	problem := "is defined twice"
	if phase != "" {
		problem += " as a " + string(phase) + " hook"
	}
	if first.File != "" {
		problem += ", first at " + first.String()
	}
	a.failf(obj.Origin, "%s %s: remove or rename one", describe(obj), problem)
}
