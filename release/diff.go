package release

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/davit/davit/internal/printable"
)

// WriteDiff writes the plan for a person to read. Each line begins with a mark that a caller can colour by:
// '+' added, '-' removed, '~' changed, '=' kept, '>' a hook, '!' a warning, or a space.
// Unchanged objects are only counted.
func (p *Plan) WriteDiff(w io.Writer) error {
	out := diffWriter{bufio.NewWriter(w)}
	out.warnings(p.Alerts)
	for _, c := range p.Changes {
		if c.Action != ActionUnchanged {
			out.heading(c)
			out.fields(c)
		}
	}
	out.rest(p)
	return out.Flush()
}

// rest writes what follows the changes.
func (w diffWriter) rest(p *Plan) {
	for _, h := range p.Hooks {
		w.line('>', "%s: %s hook", h.Ref, h.Phase)
	}
	w.warnings(slices.DeleteFunc(slices.Clone(p.Warnings), func(warning string) bool { return slices.Contains(p.Alerts, warning) }))
	w.line(' ', "%s", p)
}

func actions() []Action {
	return []Action{ActionCreate, ActionAdopt, ActionUpdate, ActionRecreate, ActionDelete, ActionKeep, ActionUnchanged}
}

// String counts the plan's actions, as in "1 create, 2 update, 17 unchanged".
func (p *Plan) String() string {
	var counts []string
	for _, a := range actions() {
		if n := p.Count(a); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", a))
		}
	}
	if len(counts) == 0 {
		return "no objects"
	}
	return strings.Join(counts, ", ")
}

type diffWriter struct{ *bufio.Writer }

func (w diffWriter) line(mark byte, format string, args ...any) {
	_, _ = fmt.Fprintf(w, "%c %s\n", mark, printable.Blank(fmt.Sprintf(format, args...))) // Flush reports the error
}

func (w diffWriter) warnings(all []string) {
	for _, warning := range all {
		w.line('!', "%s", warning)
	}
}

func (w diffWriter) heading(c Change) {
	mark := byte('~')
	switch c.Action {
	case ActionCreate:
		mark = '+'
	case ActionDelete:
		mark = '-'
	case ActionKeep:
		mark = '='
	}
	if c.Reason == "" {
		w.line(mark, "%s: %s", c.Ref, c.Action)
	} else {
		w.line(mark, "%s: %s (%s)", c.Ref, c.Action, c.Reason)
	}
	for _, p := range c.Preparations {
		w.line(' ', "  first: %s", p)
	}
	if c.Unverified != "" {
		w.line(' ', "  unverified: %s", c.Unverified)
	}
	for _, conflict := range c.Conflicts {
		w.line('!', "  takes %s from %s", conflict.Path, conflict.Manager)
	}
}

func (w diffWriter) fields(c Change) {
	for _, d := range c.Diff {
		w.field(d)
	}
}

func (w diffWriter) field(d FieldDiff) {
	switch {
	case d.Manager != "":
		w.line(' ', "  %s (set by %s)", d.Path, d.Manager)
	case d.Path != "":
		w.line(' ', "  %s", d.Path)
	}
	live, wanted := lines(d.Live), lines(d.Wanted)
	const context = 2
	for i, hunk := range difflib.NewMatcher(live, wanted).GetGroupedOpCodes(context) {
		if i > 0 {
			w.line(' ', "    ...")
		}
		for _, op := range hunk {
			if op.Tag == 'e' {
				w.block(' ', live[op.I1:op.I2])
				continue
			}
			w.block('-', live[op.I1:op.I2])
			w.block('+', wanted[op.J1:op.J2])
		}
	}
}

func (w diffWriter) block(mark byte, lines []string) {
	for _, l := range lines {
		w.line(mark, "    %s", l)
	}
}

func lines(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(s, "\n")
}
