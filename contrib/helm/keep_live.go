package helm

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/manifest"
)

// liveFields reads the cluster's side of rendered fields, each object once.
type liveFields struct {
	in    manifest.Input
	texts map[*owner]map[string]string
}

// text is empty if the field or its object is absent.
func (l *liveFields) text(ctx context.Context, f *field) (string, error) {
	o := f.of
	if o.Unstructured == nil || o.GetName() == "" {
		return "", nil
	}
	if l.texts[o] == nil {
		content, err := lookup(ctx, l.in, o.GetAPIVersion(), o.GetKind(), cmp.Or(o.GetNamespace(), l.in.Namespace), o.GetName())
		if err != nil {
			return "", err
		}
		if l.texts == nil {
			l.texts = map[*owner]map[string]string{}
		}
		l.texts[o] = map[string]string{}
		for _, live := range o.fields(content) {
			l.texts[o][live.exact] = live.text
		}
	}
	return l.texts[o][f.exact], nil
}

// adopt gives the calls that have no kept value what the cluster holds in their place. Where nothing is kept at all,
// it also notes the fields that must come out as they are live.
func (k *keeper) adopt(ctx context.Context) error {
	first, live := k.in.Generated == nil, liveFields{in: k.in}
	taken := map[string]bool{}
	for _, v := range k.kept {
		taken[v.parts[0]] = true
	}
	extracted := map[*field]map[token]string{}
	for _, u := range k.order {
		if u.kept != nil || u.anew || len(u.landings) == 0 {
			continue
		}
		value := make(parts, len(u.standIn))
		for _, l := range u.landings {
			text, err := live.text(ctx, l.field)
			if err != nil {
				return errors.WithMessage(err, "reading the live value to keep")
			}
			// Once values are kept, a call without one is new. What is live there can be its own only if it is the whole
			// field, and looks generated: the chart used to look it up.
			whole := l.part >= 0 && strings.TrimSpace(u.standIn[l.part]) == strings.TrimSpace(l.field.text)
			if text == "" || (!first && (!whole || taken[text] || (u.Kind == kindText && len(text) != len(l.field.text)))) {
				continue
			}
			if first && !l.field.minor() {
				u.owed = append(u.owed, owed{l.field, text})
			}
			if l.part < 0 {
				start, end := commonEnds(l.field.text, l.other)
				if len(value) == 1 && len(text) == len(l.field.text) && len(text)-start-end == len(u.standIn[0]) {
					value[0] = cmp.Or(value[0], text[start:len(text)-end])
				} else if u.Kind == kindNumber {
					value[0] = cmp.Or(value[0], text)
				}
				continue
			}
			if extracted[l.field] == nil {
				extracted[l.field] = map[token]string{}
				k.finder.extract(l.field.text, text, func(t token, text string) { extracted[l.field][t] = text })
			}
			bare := strings.TrimSpace(u.standIn[l.part])
			if found := extracted[l.field][token{bare, u, l.part}]; whole && value[l.part] == "" {
				value[l.part] = text
			} else if found != "" && value[l.part] == "" {
				value[l.part] = found + u.standIn[l.part][len(bare):] // with the line break that ends PEM
			}
		}
		if value[0] != "" {
			u.value, u.adopted = value, true
		} else if first && k.in.IsUpgrade && k.in.Cluster != nil && len(u.owed) == 0 && u.landings[0].field.of.isSecret() {
			k.warnings = append(k.warnings, u.name()+" is not in the cluster under that name, so it gets a new value")
		}
	}
	return nil
}

// owed is a live field that the first use must not change.
type owed struct {
	field *field
	text  string
}

// checkAdopted refuses a first use that would replace what is live.
func (k *keeper) checkAdopted(b *manifest.Bundle) error {
	if !slices.ContainsFunc(k.order, func(u *use) bool { return len(u.owed) > 0 }) {
		return nil
	}
	texts := map[string]string{}
	for _, f := range fieldsOf(b, k.in.Namespace) {
		texts[f.slot()] = f.text
	}
	var names []string
	for _, u := range k.order {
		for _, o := range u.owed {
			// A value that was found as it is has been kept. Whether one behind a computed field has, only the result shows.
			if (!u.adopted || u.landings[0].part < 0) && texts[o.field.slot()] != o.text {
				names = append(names, o.field.String())
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	return invalid(errors.Errorf("cannot start to keep generated values, because what the chart generated cannot be taken from the live %s: "+
		"start with the chart and values that are deployed, set these in the values, or name them to regenerate",
		strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")))
}

// replaced warns of the live values in Secrets that a rendering replaces by ones that it has just generated.
func replaced(ctx context.Context, r *rendering, in manifest.Input) (warnings []string) {
	if len(r.Trace.Made) == 0 || in.Cluster == nil || !in.IsUpgrade {
		return nil
	}
	objects := r.bundle.Objects()
	for _, h := range r.bundle.Hooks {
		if slices.Contains(h.Phases, manifest.PreUpgrade) || slices.Contains(h.Phases, manifest.PostUpgrade) {
			objects = append(objects, h.Object)
		}
	}
	live := liveFields{in: in}
	for _, obj := range objects {
		o := &owner{Object: obj, label: labelOf(obj, in.Namespace)}
		if !o.isSecret() || obj.GetAnnotations()[manifest.AnnotationCreateOnly] == "true" {
			continue
		}
		var keys []string
		for _, f := range o.fields(table{"data": obj.Object["data"], "stringData": obj.Object["stringData"]}) {
			if !holdsAny(f.text, r.Trace.Made) {
				continue
			}
			// What cannot be read may be there. The plan reports the failure, if it matters.
			if text, err := live.text(ctx, f); err != nil || (text != "" && text != f.text) {
				keys = append(keys, f.path)
			}
		}
		if len(keys) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: the chart has generated %s anew, which replaces the live value: keeping generated values (--keep-generated) prevents that",
				o.label, strings.Join(keys, ", ")))
		}
	}
	return warnings
}

// holdsAny reports whether text has one of the values: also cut short, in another case, indented or as base64.
func holdsAny(text string, values []string) bool {
	decoded, _ := base64.StdEncoding.DecodeString(text) // what is not base64 is searched as it is
	both := strings.ToLower(text + "\n" + string(decoded))
	return slices.ContainsFunc(values, func(value string) bool {
		const byChance = 4
		switch lines := strings.Split(value, "\n"); {
		case len(value) < byChance:
			return value != "" && value == text
		case len(lines) > 3: // PEM, whose first lines are much alike
			value = lines[max(1, len(lines)-4)]
		case strings.Contains(value, "$2a$"):
			value = value[max(0, len(value)-shortestToken):]
		default:
			value = value[:min(len(value), shortestToken)]
		}
		return strings.Contains(both, strings.ToLower(value))
	})
}
