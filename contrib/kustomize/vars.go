package kustomize

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"sigs.k8s.io/kustomize/api/filters/refvar"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/yaml"
)

// Kustomize writes to standard error whenever a kustomization has vars, so they are kept from it. In their place a
// transformer marks the object that each is about. Its value is read once the build has ended, which is also when
// kustomize would read it, and is filled in by kustomize's own filter.

const (
	// markPrefix is one that patches cannot remove.
	markPrefix = "internal.config.kubernetes.io/davit-"
	// markLocal is on an object that kustomize would have dropped as local configuration.
	markLocal = markPrefix + "local"
)

// vars are those of one build.
type vars struct {
	declared []declaredVar
	// fields are those that configurations add to the places where $(NAME) is replaced.
	fields types.FsSlice
}

type declaredVar struct {
	types.Var
	file, mark string
}

// take removes the vars from the kustomization in file.
func (s *vars) take(file string, k *types.Kustomization) error {
	var marks []types.Replacement
	set := func(on types.Selector, annotation, value string) {
		marks = append(marks, types.Replacement{SourceValue: &value, Targets: []*types.TargetSelector{{
			Select: &on, FieldPaths: []string{"metadata.annotations.[" + annotation + "]"}, Options: &types.FieldOptions{Create: true},
		}}})
	}
	exactly := func(text string) string { return "(" + regexp.QuoteMeta(text) + ")" }
	for _, v := range k.Vars { //nolint:staticcheck // users' files still have it
		if slices.ContainsFunc(s.declared, func(other declaredVar) bool { return other.Name == v.Name }) {
			return errors.Errorf("the var %.100q is declared twice in the build: rename one", v.Name)
		}
		v.Defaulting()
		mark, gvk := fmt.Sprint(markPrefix, "var-", len(s.declared)), v.ObjRef.GVK()
		s.declared = append(s.declared, declaredVar{Var: v, file: file, mark: mark})
		object := types.Selector{ResId: resid.ResId{
			Gvk:  resid.Gvk{Group: exactly(gvk.Group), Version: exactly(gvk.Version), Kind: exactly(gvk.Kind)},
			Name: exactly(v.ObjRef.Name), Namespace: regexp.QuoteMeta(v.ObjRef.Namespace),
		}}
		set(object, mark, "marked")
		object.AnnotationSelector = fmt.Sprintf("%[1]s,%[1]s!=false", konfig.IgnoredByKustomizeAnnotation)
		set(object, markLocal, "marked")
		set(object, konfig.IgnoredByKustomizeAnnotation, "false")
	}
	if k.Vars = nil; len(marks) > 0 { //nolint:staticcheck // as above
		k.Transformers = append(k.Transformers, transformer{Kind: "ReplacementTransformer", Replacements: marks}.inline(0))
	}
	return nil
}

// configure notes the places that a file under configurations names. Its faults are for kustomize to report.
func (s *vars) configure(data []byte) {
	var config struct {
		VarReference types.FsSlice `json:"varReference"`
	}
	if yaml.Unmarshal(data, &config) == nil {
		s.fields = append(s.fields, config.VarReference...)
	}
}

// resolveVars returns the result of a build with its vars filled in.
func (v *view) resolveVars(resources []*resource.Resource) ([]*resource.Resource, error) {
	if len(v.vars.declared) == 0 {
		return resources, nil
	}
	marks := make(map[*resource.Resource]map[string]string, len(resources))
	for _, res := range resources {
		marks[res] = res.GetAnnotations()
		if err := unmark(res); err != nil {
			return nil, err
		}
	}
	values, uses := map[string]any{}, map[string]int{}
	for _, declared := range v.vars.declared {
		value, err := declared.value(slices.DeleteFunc(slices.Clone(resources), func(res *resource.Resource) bool { return marks[res][declared.mark] == "" }))
		if err != nil {
			return nil, v.fail(v.invalid(declared.file, errors.WithMessagef(err, "the var %.100q", declared.Name)))
		}
		switch value.(type) {
		case string, int, int32, int64, float32, float64, bool: // the filter logs any other
			values[declared.Name] = value
		}
	}
	resources = slices.DeleteFunc(resources, func(res *resource.Resource) bool {
		return marks[res][markLocal] != "" && marks[res][konfig.IgnoredByKustomizeAnnotation] != ""
	})
	fields, err := varFields().MergeAll(v.vars.fields)
	for _, res := range resources {
		for i := 0; i < len(fields) && err == nil; i++ {
			err = res.ApplyFilter(refvar.Filter{MappingFunc: refvar.MakePrimitiveReplacer(uses, values), FieldSpec: fields[i]})
		}
	}
	for _, declared := range v.vars.declared {
		if uses[declared.Name] == 0 {
			v.warn(declared.file, fmt.Sprintf("the var %.100q replaces nothing", declared.Name))
		}
	}
	return resources, errors.WithStack(err)
}

func (d declaredVar) value(marked []*resource.Resource) (any, error) {
	if len(marked) != 1 {
		return nil, errors.Errorf("its objref matches %d objects: give the apiVersion, kind, name and namespace of one", len(marked))
	}
	value, err := marked[0].GetFieldValue(d.FieldRef.FieldPath)
	if err != nil {
		return nil, errors.Errorf("%s/%s has no field %s", marked[0].GetKind(), marked[0].GetName(), d.FieldRef.FieldPath)
	}
	return value, nil
}

func unmark(res *resource.Resource) error {
	annotations := res.GetAnnotations()
	before := len(annotations)
	for key := range annotations {
		if strings.HasPrefix(key, markPrefix) {
			delete(annotations, key)
		}
	}
	if len(annotations) == before {
		return nil
	}
	return errors.WithStack(res.SetAnnotations(annotations))
}

// varFields returns the places where kustomize replaces $(NAME) by default. It does not export them.
func varFields() (fields types.FsSlice) {
	add := func(kind string, paths ...string) {
		for _, path := range paths {
			fields = append(fields, types.FieldSpec{Gvk: resid.Gvk{Kind: kind}, Path: path})
		}
	}
	const template = "spec/template/spec/"
	for _, pod := range []struct{ kind, spec, volumes string }{
		{"Pod", "spec/", "spec/volumes"},
		{"Deployment", template, template + "volumes"},
		{"DaemonSet", template, template + "volumes"},
		{"ReplicaSet", template, template + "volumes"},
		{"Job", template, template + "volumes"},
		{"StatefulSet", template, "spec/volumeClaimTemplates/spec"},
		{"CronJob", "spec/jobTemplate/" + template, "spec/jobTemplate/spec/template/volumes"},
	} {
		for _, field := range []string{"args", "command", "env/value", "volumeMounts/mountPath"} {
			add(pod.kind, pod.spec+"containers/"+field, pod.spec+"initContainers/"+field)
		}
		add(pod.kind, pod.volumes+"/nfs/server")
	}
	add("Deployment", "spec/template/metadata/annotations")
	add("Ingress", "spec/rules/host", "spec/tls/hosts", "spec/tls/secretName")
	add("Service", "spec/ports/port", "spec/ports/targetPort")
	add("PersistentVolume", "spec/nfs/server")
	add("", "metadata/labels", "metadata/annotations")
	return fields
}
