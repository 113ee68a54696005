package release

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/printable"
)

const (
	// A summary has all diffs if they come to shortDiffs lines. Otherwise it leaves out those of new objects, and if that
	// is not enough, it cuts each of the others after diffLines.
	shortDiffs, diffLines = 200, 20
	// maxWidth bounds the characters in a line of those.
	maxWidth = 240
)

// WriteSummary writes the plan so that a person can take it in. First come the alerts, and what loses data, is deleted or
// restarts. Then come the number of objects for each kind and action, each change, the hooks and the warnings. Unless the
// diffs are short, those of new objects are left out and the others are cut: WriteDiff has all, and the same marks.
func (p *Plan) WriteSummary(w io.Writer) error {
	out := diffWriter{bufio.NewWriter(w)}
	out.warnings(p.Alerts)
	changes := slices.DeleteFunc(slices.Clone(p.Changes), func(c Change) bool { return c.Action == ActionUnchanged })
	out.effects(changes)
	if len(changes) > 0 {
		out.kinds(p.Changes)
	}
	out.abridged(changes)
	out.rest(p)
	return out.Flush()
}

func (w diffWriter) effects(changes []Change) {
	for _, effect := range []struct {
		mark byte
		word string
		has  func(Change) bool
	}{
		{'-', "LOSES DATA", func(c Change) bool { return c.LosesData }},
		{'-', "DELETED", func(c Change) bool { return c.Action == ActionDelete && !c.LosesData }},
		{'-', "RECREATED", func(c Change) bool { return c.Action == ActionRecreate && !c.LosesData }},
		{'~', "RESTARTS", func(c Change) bool { return c.Restarts }},
	} {
		for _, c := range changes {
			if effect.has(c) {
				w.line(effect.mark, "%-10s  %s", effect.word, c.Ref)
			}
		}
	}
}

// kinds writes a table with a row for each kind, and a column for each action that occurs.
func (w diffWriter) kinds(changes []Change) {
	counts, occurs, groups := map[schema.GroupKind]map[Action]int{}, map[Action]bool{}, map[string]int{}
	for _, c := range changes {
		kind := c.Ref.GroupKind()
		if counts[kind] == nil {
			counts[kind] = map[Action]int{}
			groups[kind.Kind]++
		}
		counts[kind][c.Action]++
		occurs[c.Action] = true
	}
	columns := slices.DeleteFunc(actions(), func(a Action) bool { return !occurs[a] })
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(first string, cell func(Action) string) {
		cells := []string{"  " + printable.Blank(first)}
		for _, a := range columns {
			cells = append(cells, cell(a))
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // the last Flush reports the error
	}
	row("KIND", func(a Action) string { return strings.ToUpper(string(a)) })
	for _, kind := range slices.SortedFunc(maps.Keys(counts), func(a, b schema.GroupKind) int { return cmp.Compare(a.String(), b.String()) }) {
		name := kind.Kind
		if groups[name] > 1 {
			name = kind.String()
		}
		row(name, func(a Action) string {
			if counts[kind][a] == 0 {
				return "."
			}
			return strconv.Itoa(counts[kind][a])
		})
	}
	_ = table.Flush()
}

func (w diffWriter) abridged(changes []Change) {
	diffs, existing, created := make([][]string, len(changes)), 0, 0
	for i, c := range changes {
		if c.Action != ActionCreate {
			diffs[i] = diffOf(c)
			existing += len(diffs[i])
		} else if len(c.Diff) > 0 {
			created += strings.Count(c.Diff[0].Wanted, "\n") + 1
		}
	}
	namesOnly := created > 0 && existing+created > shortDiffs
	cut := namesOnly
	for i, c := range changes {
		if c.Action == ActionCreate && namesOnly {
			c.Unverified = ""
		} else if c.Action == ActionCreate {
			diffs[i] = diffOf(c)
		}
		shown := diffs[i]
		if existing > shortDiffs {
			shown = shown[:min(len(shown), diffLines)]
		}
		w.heading(c)
		for _, line := range shown {
			if runes := []rune(line); len(runes) > maxWidth {
				line, cut = string(runes[:maxWidth])+"...\n", true
			}
			_, _ = w.WriteString(line)
		}
		if more := len(diffs[i]) - len(shown); more > 0 {
			cut = true
			w.line(' ', "    ... and %d more lines", more)
		}
	}
	if namesOnly {
		w.unverified(changes)
	}
	if cut {
		w.line(' ', "This is abridged: ask for the diff to see every field.")
	}
}

// diffOf returns the lines of a diff with the images first, which a cut is not to hide.
func diffOf(c Change) []string {
	image := func(d FieldDiff) bool { return strings.HasSuffix(d.Path, ".image") }
	others := slices.DeleteFunc(slices.Clone(c.Diff), image)
	c.Diff = append(slices.DeleteFunc(slices.Clone(c.Diff), func(d FieldDiff) bool { return !image(d) }), others...)
	var text strings.Builder
	w := diffWriter{bufio.NewWriter(&text)}
	w.fields(c)
	_ = w.Flush() // a Builder does not fail
	return slices.Collect(strings.Lines(text.String()))
}

// unverified counts the new objects that the server could not judge, for each reason.
func (w diffWriter) unverified(changes []Change) {
	reasons := map[string]int{}
	for _, c := range changes {
		if c.Action == ActionCreate && c.Unverified != "" {
			reasons[c.Unverified]++
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		w.line(' ', "unverified, for %d of the new objects: %s", reasons[reason], reason)
	}
}
