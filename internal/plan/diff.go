package plan

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// significant returns an object without the fields that say nothing of what is wanted of it.
func significant(t fields.Tree) fields.Tree {
	t, metadata, annotations := maps.Clone(t), fields.Tree{}, fields.Tree{}
	maps.Copy(metadata, fields.Map(t, "metadata"))
	for _, field := range []string{"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"} {
		delete(metadata, field)
	}
	// The annotation repeats the whole object, a Secret's values too.
	maps.Copy(annotations, fields.Map(metadata, "annotations"))
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	delete(t, "status")
	t["metadata"], metadata["annotations"] = metadata, annotations
	fields.Ensure(metadata, "labels")
	return t
}

// Compare returns the differences between two forms of an object as a plan reports them. live is nil for a new one.
func Compare(m *mask.Masker, ref kube.Ref, live, wanted fields.Tree) []release.FieldDiff {
	if live == nil {
		return show(m, ref, nil, []fields.Difference{{New: significant(wanted)}}, nil)
	}
	return show(m, ref, live, fields.Diff(significant(live), significant(wanted)), nil)
}

// show is the only way by which an object's contents get into a plan.
func show(m *mask.Masker, ref kube.Ref, live fields.Tree, differences []fields.Difference, taken []fields.Loss) (shown []release.FieldDiff) {
	for _, d := range differences {
		if object.Is(ref, object.Secret) {
			d.Old, d.New = hide(d.Path, d.Old, mask.Hidden+" (before)"), hide(d.Path, d.New, mask.Hidden+" (after)")
		}
		out := release.FieldDiff{Path: m.Marked(fields.String(d.Path)), Live: fields.YAML(m.Value(d.Old)), Wanted: fields.YAML(m.Value(d.New))}
		if out.Live == out.Wanted && strings.Contains(out.Live, mask.Hidden) { // they differ only in what is hidden
			out.Live, out.Wanted = out.Live+" (before)", out.Wanted+" (after)"
		}
		if i := slices.IndexFunc(taken, func(l fields.Loss) bool { return fields.Overlap(live, d.Path, l.Path) }); i >= 0 {
			out.Manager = taken[i].Manager
		}
		shown = append(shown, out)
	}
	return shown
}

// showAgainstManifest makes the diff of an object that had no successful dry run. Without one, a field that is
// only in the live object cannot be told from a default, and so is not shown.
func (j *judge) showAgainstManifest(s *step, live fields.Tree) {
	differences := []fields.Difference{{New: s.Manifest()}}
	if live != nil {
		differences = Filter(fields.Diff(significant(live), significant(s.Manifest())), func(d fields.Difference) bool { return d.New != nil && !s.leaves(live, d.Path) })
	}
	s.Diff = show(j.api.Mask, s.Ref, live, differences, nil)
}

// hide replaces the values that a Secret holds at or below path.
func hide(path fields.Path, value any, with string) any {
	t, isMap := value.(fields.Tree)
	switch {
	case value == nil:
		return nil
	case len(path) == 0:
		t = maps.Clone(t)
		for _, field := range Filter([]string{"data", "stringData"}, func(field string) bool { return t[field] != nil }) {
			t[field] = hide(fields.Names(field), t[field], mask.Hidden)
		}
		return t
	case *path[0].FieldName != "data" && *path[0].FieldName != "stringData":
		return value
	case !isMap:
		return with
	}
	hidden := fields.Tree{}
	for key := range t {
		hidden[key] = with
	}
	return hidden
}
