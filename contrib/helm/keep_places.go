package helm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"sigs.k8s.io/yaml"
)

// place is where a value lands. It is stored, and is what the value is known by.
type place struct {
	Object string `json:"object"`
	Path   string `json:"path,omitempty"`
	// The rest tells apart the values in one field, and has a star for each of them. Line is the value's own, after its
	// path if the field is YAML or JSON. Near are the other fields of its item in a list, and Before the text before it.
	Line   string   `json:"line,omitempty"`
	Near   []string `json:"near,omitempty"`
	Before string   `json:"before,omitempty"`
}

// landing is a place in this rendering.
type landing struct {
	place
	field *field
	// part is the one that is there as it is, or -1 if the field is only computed from the value.
	part int
	// other is the text of a computed field when the call gives something else.
	other string
}

// maxContext bounds each text of a place.
const maxContext = 200

func placeIn(text string, start, end int) place {
	before, after := text[max(0, start-maxContext):start], text[end:min(len(text), end+maxContext)]
	after, _, _ = strings.Cut(after, "\n")
	line := strings.TrimSpace(before[strings.LastIndex(before, "\n")+1:] + "*" + after)
	return place{Line: strings.ToValidUTF8(line, ""), Before: strings.ToValidUTF8(strings.Join(strings.Fields(before), " "), "")}
}

// locate finds where each call of the first rendering lands. Most stand-ins can be searched for. The others show by
// what changes when they do.
func (k *keeper) locate(ctx context.Context, first *rendering) error {
	all := fieldsOf(first.bundle, k.in.Namespace)
	for _, f := range all {
		if k.count([]*field{f}) > maxCallsInField {
			return errors.Wrap(overLimit(maxCallsInField, "generated values in one field"), f.String())
		}
		k.search(f)
	}
	k.findTwins(first)
	lost := slices.DeleteFunc(slices.Clone(k.order), func(u *use) bool { return len(u.landings) > 0 || u.twin != nil })
	if len(lost) > 1 { // as a rule they are defaults that were not needed
		if changed, err := k.vary(ctx, all, lost...); err != nil {
			return err
		} else if len(changed) == 0 {
			lost = nil
		}
	}
	for _, u := range lost {
		var err error
		if u.landings, err = k.vary(ctx, all, u); err != nil {
			return err
		}
	}
	for _, u := range k.order {
		for _, l := range u.landings {
			if o := l.field.of; l.field.path == "metadata.name" {
				o.label = o.GetKind() + "@" + o.Origin.File
			}
		}
	}
	for _, u := range k.order {
		// A checksum is computed from many values, and so tells nothing of which is which.
		if slices.ContainsFunc(u.landings, func(l landing) bool { return !l.field.minor() }) {
			u.landings = slices.DeleteFunc(u.landings, func(l landing) bool { return l.field.minor() && l.part < 0 })
		}
		for i := range u.landings {
			l := &u.landings[i]
			l.Object = l.field.of.label
			l.Path, _ = k.finder.mask(l.field.path)
		}
	}
	return nil
}

// search adds the field to the landings of the calls whose stand-ins it holds.
func (k *keeper) search(f *field) {
	if len(k.finder.spans(f.text)) == 0 {
		return
	}
	inner := []*field{{text: f.text, item: f.item}}
	var document any
	if strings.ContainsAny(f.text, "\n{[") && checkText([]byte(f.text)) == nil && aliased([]byte(f.text)) == 0 && yaml.Unmarshal([]byte(f.text), &document) == nil {
		if _, isText := document.(string); !isText {
			// The parser passes over comments, keys and all documents but the first.
			if parsed := (field{item: f.item}).below(document, nil); k.count(parsed) == k.count(inner) {
				inner = parsed
			}
		}
	}
	for _, in := range inner {
		text, stars := k.finder.mask(in.text)
		for _, s := range stars {
			l := landing{place: placeIn(text, s.start, s.end), field: f, part: s.part}
			path, _ := k.finder.mask(in.path)
			l.Line, l.Near = strings.TrimSpace(path+" "+l.Line), k.near(in)
			s.use.landings = append(s.use.landings, l)
		}
	}
}

func (k *keeper) count(all []*field) (tokens int) {
	for _, f := range all {
		_, stars := k.finder.mask(f.text)
		tokens += len(stars)
	}
	return tokens
}

func (k *keeper) near(f *field) (texts []string) {
	const most = 16
	for _, other := range (field{}).below(f.item, nil) {
		if text, stars := k.finder.mask(other.text); len(stars) == 0 && len(texts) < most {
			texts = append(texts, fmt.Sprintf("%s=%.*s", other.path, maxContext, text))
		}
	}
	return texts
}

// findTwins pairs the calls that a chart makes only to take a checksum of a template with those of the template
// itself. The checksum is then that of what is deployed, and changes when that does.
func (k *keeper) findTwins(first *rendering) {
	type sighting struct {
		place
		use *use
	}
	sight := func(text string, deployed bool) (all []sighting) {
		masked, stars := k.finder.mask(text)
		for _, s := range stars {
			p := placeIn(masked, s.start, s.end)
			// A star alone is the checksum of a value, and not of a template.
			if p.Line = strings.NewReplacer(`"`, "", "'", "").Replace(p.Line); p.Line != "*" && deployed == (len(s.use.landings) > 0) {
				all = append(all, sighting{p, s.use})
			}
		}
		return all
	}
	var summed []sighting
	for _, text := range first.Trace.Summed {
		summed = append(summed, sight(text, false)...)
	}
	if len(summed) == 0 {
		return
	}
	deployed := map[string][]sighting{}
	for _, file := range slices.Sorted(maps.Keys(first.Files)) {
		for _, s := range sight(first.Files[file], true) {
			deployed[s.use.String()+s.Line] = append(deployed[s.use.String()+s.Line], s)
		}
	}
	for _, s := range summed {
		if alike := deployed[s.use.String()+s.Line]; len(alike) > 0 && s.use.twin == nil {
			s.use.twin = slices.MaxFunc(alike, func(a, b sighting) int {
				return cmp.Compare(commonEnd(a.Before, s.Before), commonEnd(b.Before, s.Before))
			}).use
		}
	}
}

// vary renders with other stand-ins for some calls, and returns the fields that differ.
func (k *keeper) vary(ctx context.Context, all []*field, varied ...*use) (changed []landing, err error) {
	other := map[*use]bool{}
	for _, u := range varied {
		other[u] = true
	}
	r, err := k.render(ctx, true, func(c *call) (parts, error) { return k.standIn(c, other[k.uses[c.id()]]) })
	if err != nil {
		return nil, err
	}
	texts := map[string]string{}
	for _, f := range fieldsOf(r.bundle, k.in.Namespace) {
		texts[f.slot()] = f.text
	}
	for _, f := range all {
		if text := texts[f.slot()]; text != f.text {
			start, end := commonEnds(f.text, text)
			// Two checksums may share a digit at either end.
			const word = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
			before, _ := k.finder.mask(strings.TrimRight(f.text[:start], word))
			after, _ := k.finder.mask(strings.TrimLeft(f.text[len(f.text)-end:], word))
			l := landing{place: placeIn(before+after, len(before), len(before)), field: f, part: -1, other: text}
			l.Near = k.near(f)
			changed = append(changed, l)
		}
	}
	return changed, nil
}

// likeness says how well a kept value's place agrees with one in the same field. It is 0 if the value is not for there.
func likeness(kept, now place, idle bool) int {
	shared := 0
	for _, text := range kept.Near {
		if slices.Contains(now.Near, text) {
			shared++
		}
	}
	// What has been out of use comes back only to the very same place, and is not handed to whoever comes next.
	if idle && (kept.Line != now.Line || kept.Before != now.Before || !slices.Equal(kept.Near, now.Near)) {
		return 0
	}
	score := 2 + 2*commonEnd(kept.Before, now.Before) + shared<<10
	if kept.Before == now.Before {
		score++
	}
	if kept.Line == now.Line {
		score += 1 << 20
	}
	return score
}

// match gives each kept value to one call at most: the likest of those that land in a field where it was.
func (k *keeper) match() {
	type address struct {
		kind         valueKind
		object, path string
	}
	type former struct {
		place
		value *keptValue
	}
	was := map[address][]former{}
	for _, v := range k.kept {
		for _, p := range v.Places {
			was[address{v.Kind, p.Object, p.Path}] = append(was[address{v.Kind, p.Object, p.Path}], former{p, v})
		}
	}
	type pair struct {
		use   *use
		value *keptValue
		score int
	}
	var pairs []pair
	for _, u := range k.order {
		scores := map[*keptValue]int{}
		for _, now := range u.places() {
			best := map[*keptValue]int{}
			for _, f := range was[address{u.Kind, now.Object, now.Path}] {
				score := likeness(f.place, now, f.value.idle)
				if score > 0 && f.value.Call == u.String() {
					score += 1 << 9 // the same call counts for more than the text before it, which an added call takes over
				}
				best[f.value] = max(best[f.value], score)
			}
			for v, score := range best {
				if scores[v] += score; score > 0 && strings.HasPrefix(now.Object, "Secret/") {
					scores[v] += 1 << 24 // if two calls take the place of one, the value stays in the Secret
				}
			}
		}
		var own []pair
		for v, score := range scores {
			if score > 0 {
				own = append(own, pair{u, v, score})
			}
		}
		slices.SortFunc(own, func(a, b pair) int { return cmp.Compare(a.value.index, b.value.index) })
		pairs = append(pairs, own...)
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return cmp.Compare(b.score, a.score) })
	for _, p := range pairs {
		p.use.take(p.value)
	}
	k.matchRenamed()
}

// matchRenamed lets a value follow an object that has a new name, if its template makes no other with that field.
func (k *keeper) matchRenamed() {
	type address struct {
		kind       valueKind
		file, path string
	}
	uses, values := map[address][]*use{}, map[address][]*keptValue{}
	for _, u := range k.order {
		if len(u.landings) > 0 {
			a := address{u.Kind, u.File, u.landings[0].Path}
			uses[a] = append(uses[a], u)
		}
	}
	for _, v := range k.kept {
		if a := (address{v.Kind, v.File, v.Places[0].Path}); !v.idle {
			values[a] = append(values[a], v)
		}
	}
	for _, u := range k.order {
		if len(u.landings) > 0 {
			if a := (address{u.Kind, u.File, u.landings[0].Path}); len(uses[a]) == 1 && len(values[a]) == 1 {
				u.take(values[a][0])
			}
		}
	}
}
