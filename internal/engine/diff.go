package engine

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/release"
)

// significant returns an object without the fields that say nothing of what is wanted of it.
func significant(t tree) tree {
	t = maps.Clone(t)
	delete(t, "status")
	metadata := maps.Clone(at(t, "metadata"))
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		delete(metadata, field)
	}
	// The annotation repeats the whole object, a Secret's values too.
	annotations := tree{}
	maps.Copy(annotations, at(metadata, "annotations"))
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	t["metadata"], metadata["annotations"] = metadata, annotations
	ensure(metadata, "labels")
	return t
}

// show returns differences as a plan reports them. This is the only way by which an object's contents get into one.
func (r *run) show(s *step, live tree, differences []fields.Difference, taken []fields.Loss) (shown []release.FieldDiff) {
	for _, d := range differences {
		if is(s.Ref, kindSecret) {
			d.Old, d.New = hide(d.Path, d.Old, mask.Hidden+" (before)"), hide(d.Path, d.New, mask.Hidden+" (after)")
		}
		out := release.FieldDiff{Path: fields.String(d.Path), Live: AsYAML(r.maskStrings(d.Old)), Wanted: AsYAML(r.maskStrings(d.New))}
		if i := slices.IndexFunc(taken, func(l fields.Loss) bool {
			return fields.Within(live, d.Path, l.Path) || fields.Within(live, l.Path, d.Path)
		}); i >= 0 {
			out.Manager = taken[i].Manager
		}
		shown = append(shown, out)
	}
	return shown
}

// showAgainstManifest makes the diff of an object that had no successful dry run. Without one, a field that is
// only in the live object cannot be told from a default, and so is not shown.
func (r *run) showAgainstManifest(ctx context.Context, p *plan, s *step, live tree) {
	wanted := r.wantedTree(ctx, p, s)
	if live == nil {
		s.Diff = r.show(s, nil, []fields.Difference{{New: wanted}}, nil)
		return
	}
	s.Diff = r.show(s, live, slices.DeleteFunc(fields.Diff(significant(live), significant(wanted)), func(d fields.Difference) bool {
		return d.New == nil || slices.ContainsFunc(s.leave, func(left fields.Path) bool { return fields.Within(live, d.Path, left) })
	}), nil)
}

// hide replaces the values that a Secret holds at or below path.
func hide(path fields.Path, value any, with string) any {
	t, isMap := value.(tree)
	switch {
	case value == nil:
		return nil
	case len(path) == 0:
		t = maps.Clone(t)
		if t["data"] != nil {
			t["data"] = hide(fields.Names("data"), t["data"], mask.Hidden)
		}
		return t
	case *path[0].FieldName != "data":
		return value
	case !isMap:
		return with
	}
	hidden := tree{}
	for key := range t {
		hidden[key] = with
	}
	return hidden
}

// AsYAML returns a value as a plan's diff shows it.
func AsYAML(value any) string {
	if value == nil {
		return ""
	}
	out, err := yaml.Marshal(value)
	if err != nil {
		return "(" + err.Error() + ")"
	}
	return strings.TrimSuffix(string(out), "\n")
}

// maskStrings hides a Secret's value where another object repeats it. It goes before the encoding, which could
// fold or escape the value.
func (r *run) maskStrings(value any) any {
	switch v := value.(type) {
	case string:
		return r.Mask.Text(v)
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = r.maskStrings(v[i])
		}
		return out
	case tree:
		out := make(tree, len(v))
		for key := range v {
			out[key] = r.maskStrings(v[key])
		}
		return out
	}
	return value
}

// learnSecrets reads the live values of the Secrets among the steps, so that they are masked wherever they turn up.
func (r *run) learnSecrets(ctx context.Context, steps []*step) {
	secrets := filter(steps, func(s *step) bool { return is(s.Ref, kindSecret) && s.live != nil })
	_ = Each(ctx, r.Engine, secrets, func(s *step) error { // a failure only leaves values unknown
		_, err := r.whole(ctx, s)
		return err
	})
}
