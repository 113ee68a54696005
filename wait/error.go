package wait

import (
	"context"
	"fmt"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/printable"
)

// ErrFailed means that an object will not become ready without a change.
var ErrFailed = errors.New("an object failed")

// How much an error's text shows. Its fields hold everything.
const (
	shownObjects = 10
	shownRunes   = 400
)

// Error is a wait that did not succeed.
type Error struct {
	// Statuses holds every object that was still awaited, failed ones first.
	Statuses []Status
	// Err is ErrFailed, or the cause of the context's end.
	Err error
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Error describes the first objects and their causes, in text that is safe to print on a terminal.
func (e *Error) Error() string {
	var b strings.Builder
	switch {
	case e.Err == nil || errors.Is(e.Err, ErrFailed):
		b.WriteString("not ready:")
	case errors.Is(e.Err, context.DeadlineExceeded) && strings.Contains(e.Err.Error(), "timed out"):
		fmt.Fprintf(&b, "%v waiting for:", e.Err)
	case errors.Is(e.Err, context.DeadlineExceeded):
		fmt.Fprintf(&b, "timed out (%v) waiting for:", e.Err)
	default:
		fmt.Fprintf(&b, "stopped (%v) while waiting for:", e.Err)
	}
	line := func(depth int, parts ...string) {
		b.WriteString("\n" + strings.Repeat("  ", depth) + shorten(printable.Line(join(": ", parts...))))
	}
	for _, s := range e.Statuses[:min(len(e.Statuses), shownObjects)] {
		line(1, s.Ref.String(), string(s.State), s.Message)
		for _, c := range s.Causes {
			line(2, c.place(), c.Reason, c.Message)
			for _, event := range c.Events {
				line(3, "event", event)
			}
			for _, text := range c.Log {
				line(3, "log", text)
			}
		}
	}
	if more := len(e.Statuses) - shownObjects; more > 0 {
		line(1, fmt.Sprintf("and %d more", more))
	}
	return b.String()
}

func (c Cause) place() string {
	switch {
	case c.Pod == "":
		return ""
	case c.Container == "":
		return "pod " + c.Pod
	}
	return "pod " + c.Pod + ", container " + c.Container
}

// join leaves out empty parts.
func join(separator string, parts ...string) string {
	var kept []string
	for _, p := range parts {
		if p != "" {
			kept = append(kept, p)
		}
	}
	return strings.Join(kept, separator)
}

func shorten(s string) string {
	if runes := []rune(s); len(runes) > shownRunes {
		return string(runes[:shownRunes]) + "..."
	}
	return s
}
