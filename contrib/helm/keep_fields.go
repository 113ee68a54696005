package helm

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/davit/davit/manifest"
)

// field is a scalar of an object. That of a Secret is decoded.
type field struct {
	of *owner
	// path names an item of a list by its name, or else as []. exact numbers the latter.
	path, exact string
	text        string
	// item is the nearest item without a name that the field is in, or the scalar before it in its list.
	item any
}

// owner is a rendered object, or the notes.
type owner struct {
	manifest.Object
	// label is Kind/name, with the namespace before the name unless it is the release's.
	label string
	// slot finds the object in another rendering of the same input, even if its name is generated.
	slot string
	test bool
}

func (o *owner) isSecret() bool {
	return o.Unstructured != nil && o.GetKind() == "Secret" && o.GetAPIVersion() == "v1"
}

// String is how messages and WithRegenerate name the field.
func (f *field) String() string { return f.of.label + ":" + f.path }

func (f *field) slot() string { return f.of.slot + ":" + f.exact }

// minor reports whether a new value there costs a restart at most.
func (f *field) minor() bool {
	return f.of.Unstructured == nil || f.of.test || strings.Contains(f.path, "metadata.annotations.")
}

// fieldsOf returns the fields of what the templates made, with those of Secrets first and those of tests last.
func fieldsOf(b *manifest.Bundle, namespace string) []*field {
	objects := b.Objects()
	for _, h := range slices.Concat(b.Hooks, b.Tests) {
		objects = append(objects, h.Object)
	}
	var secrets, others []*field
	counts := map[string]int{}
	for i, obj := range objects {
		if file := obj.Origin.File; strings.Contains(file, "/crds/") && !strings.Contains(file, "/templates/") {
			continue
		}
		counts[obj.Origin.File]++
		o := &owner{Object: obj, label: labelOf(obj, namespace), slot: obj.Origin.File + "#" + strconv.Itoa(counts[obj.Origin.File])}
		if o.test = i >= len(objects)-len(b.Tests); o.isSecret() && !o.test {
			secrets = append(secrets, o.fields(obj.Object)...)
		} else {
			others = append(others, o.fields(obj.Object)...)
		}
	}
	return slices.Concat(secrets, others, []*field{{of: &owner{label: notesFile}, text: b.Notes}})
}

func labelOf(obj manifest.Object, namespace string) string {
	if cmp.Or(obj.GetNamespace(), namespace) != namespace {
		return obj.GetKind() + "/" + obj.GetNamespace() + "/" + obj.GetName()
	}
	return obj.GetKind() + "/" + obj.GetName()
}

// fields takes apart the object, as it is rendered or live. The path of a Secret's value is its key.
func (o *owner) fields(content table) (all []*field) {
	if o.isSecret() {
		content = maps.Clone(content)
		encoded, _ := content["data"].(table)
		plain, _ := content["stringData"].(table)
		delete(content, "data")
		delete(content, "stringData")
		values := table{}
		for key, value := range encoded {
			text, _ := value.(string)
			decoded, _ := base64.StdEncoding.DecodeString(text) // the server refuses what does not decode
			values[key] = string(decoded)
		}
		maps.Copy(values, plain)
		all = field{of: o}.below(values, nil)
	}
	return field{of: o}.below(content, all)
}

// below appends the scalars of the value, which is at f.
func (f field) below(value any, all []*field) []*field {
	switch value := value.(type) {
	case nil:
	case table:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			inner := f
			inner.path, inner.exact = strings.TrimPrefix(f.path+"."+key, "."), f.exact+"."+key
			if f.path == "" {
				inner.path = key
			}
			all = inner.below(value[key], all)
		}
	case []any:
		seen := map[string]bool{"": true}
		for i, item := range value {
			inner := f
			entry, isMap := item.(table)
			if name, _ := entry["name"].(string); !seen[name] {
				seen[name], inner.path, inner.exact = true, f.path+"["+name+"]", f.exact+"["+name+"]"
			} else if inner.path, inner.exact = f.path+"[]", f.exact+"[#"+strconv.Itoa(i)+"]"; isMap {
				inner.item = item
			} else if i > 0 {
				inner.item = value[i-1]
			}
			all = inner.below(item, all)
		}
	default:
		f.text = fmt.Sprint(value)
		all = append(all, &f)
	}
	return all
}

// shortestToken is the length from which a text is not found by chance.
const shortestToken = 8

// finder looks for the stand-ins of a rendering in its text.
type finder struct {
	// tokens are by their first bytes.
	tokens map[string][]token
	base64 *regexp.Regexp
}

type token struct {
	text string
	use  *use
	part int
}

// span is a token in a text, or else base64 that has some in it.
type span struct {
	start, end int
	token
	decoded string
}

func newFinder(uses []*use) *finder {
	f := &finder{tokens: map[string][]token{}, base64: regexp.MustCompile(`[A-Za-z0-9+/]{11,}=*`)}
	seen := map[string]bool{}
	for _, u := range uses {
		for part, text := range u.standIn {
			if text = strings.TrimSpace(text); len(text) >= shortestToken && !seen[text] && !u.givenKey(part) {
				seen[text], f.tokens[text[:shortestToken]] = true, append(f.tokens[text[:shortestToken]], token{text, u, part})
			}
		}
	}
	return f
}

// spans are in order, and do not overlap.
func (f *finder) spans(text string) (found []span) {
	encoded := func(from, to int) {
		for _, at := range f.base64.FindAllStringIndex(text[from:to], -1) {
			start, end := from+at[0], from+at[1]
			if decoded, err := base64.StdEncoding.DecodeString(text[start:end]); err == nil && len(f.spans(string(decoded))) > 0 {
				found = append(found, span{start: start, end: end, decoded: string(decoded)})
			}
		}
	}
	done := 0
	for i := 0; i+shortestToken <= len(text); i++ {
		for _, t := range f.tokens[text[i:i+shortestToken]] {
			if i >= done && strings.HasPrefix(text[i:], t.text) {
				encoded(done, i)
				done = i + len(t.text)
				found = append(found, span{start: i, end: done, token: t})
			}
		}
	}
	encoded(done, len(text))
	return found
}

// mask returns the text, decoded where it has tokens, with a star for each. The spans are those of the stars.
func (f *finder) mask(text string) (string, []span) {
	var out strings.Builder
	var stars []span
	var write func(string)
	write = func(text string) {
		done := 0
		for _, s := range f.spans(text) {
			out.WriteString(text[done:s.start])
			if done = s.end; s.use == nil {
				write(s.decoded)
				continue
			}
			stars = append(stars, span{start: out.Len(), end: out.Len() + 1, token: s.token})
			out.WriteByte('*')
		}
		out.WriteString(text[done:])
	}
	write(text)
	return out.String(), stars
}

// extract calls found with what live has in place of each token of text, if the two are otherwise the same.
func (f *finder) extract(text, live string, found func(token, string)) {
	text, live = strings.TrimSpace(text), strings.TrimSpace(live)
	spans, pattern, done := f.spans(text), `(?s)^`, 0
	for _, s := range spans {
		capture := `(.+?)`
		const longestRepeat = 1000
		// Only its length tells where a text ends, unless it is all there is.
		if s.use != nil && s.use.Kind == kindText && s.text != text && len(s.text) <= longestRepeat {
			capture = `(.{` + strconv.Itoa(len(s.text)) + `})`
		}
		pattern, done = pattern+regexp.QuoteMeta(text[done:s.start])+capture, s.end
	}
	re, err := regexp.Compile(pattern + regexp.QuoteMeta(text[done:]) + `$`)
	if err != nil { // it is not text
		return
	}
	for i, captured := range re.FindStringSubmatch(live) {
		if i == 0 {
			continue
		}
		if s := spans[i-1]; s.use != nil {
			found(s.token, captured)
		} else if decoded, err := base64.StdEncoding.DecodeString(captured); err == nil {
			f.extract(s.decoded, string(decoded), found)
		}
	}
}

// commonEnds returns how many bytes two texts share at their start, and how many others at their end.
func commonEnds(a, b string) (start, end int) {
	for start < min(len(a), len(b)) && a[start] == b[start] {
		start++
	}
	return start, commonEnd(a[start:], b[start:])
}

func commonEnd(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}
