package progress

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/davit/davit/contrib/internal/terminal"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

const (
	frameTime = 100 * time.Millisecond
	// maxObjects bounds the objects that a frame lists, and maxReleases the releases.
	maxObjects, maxReleases = 10, 30
)

// frame is the part of a terminal that is drawn again and again. It leaves the cursor visible and the terminal's modes
// as they were, so a process that is killed leaves nothing to mend.
type frame struct {
	fd      int
	palette terminal.Palette
	began   time.Time
	// height is the number of lines on the screen.
	height int
}

// row is a line under the heading.
type row struct {
	colour terminal.Colour
	text   string
}

// erase returns what removes the frame from the screen.
func (f *frame) erase() string {
	if f == nil || f.height == 0 {
		return ""
	}
	up := f.height
	f.height = 0
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", up)
}

// draw returns the frame, which is empty while nothing runs.
func (f *frame) draw(whole *task, releases []*task) string {
	running := slices.IndexFunc(releases, (*task).running)
	var rows []row
	heading, limit := "", maxObjects
	switch {
	case running < 0 && !whole.running():
		return ""
	case several(releases) && (running >= 0 || len(whole.awaited)+whole.saved == 0):
		heading, rows = overview(whole, releases)
		limit = maxReleases
	case running >= 0:
		heading, rows = releases[running].heading(), releases[running].rows()
	default:
		heading, rows = whole.heading(), whole.rows()
	}
	columns := math.MaxInt
	if width, height, err := term.GetSize(f.fd); err == nil && height > 0 && width > 0 {
		limit, columns = max(min(limit, height-3), 0), width // the cursor cannot go up into what has scrolled away
	}
	if len(rows) > limit {
		rows = append(rows[:limit], row{text: fmt.Sprintf("and %d more", len(rows)-limit)})
	}
	spinner, elapsed := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"), time.Since(f.began)
	lines := []string{f.palette.Paint(terminal.Cyan, string(spinner[int(elapsed/frameTime)%len(spinner)])) + " " + heading +
		f.palette.Paint(terminal.Faint, fmt.Sprintf(" (%s)", elapsed.Truncate(time.Second)))}
	for _, r := range rows {
		lines = append(lines, "  "+f.palette.Paint(r.colour, terminal.Shorten(terminal.OneLine(r.text), columns-2)))
	}
	f.height = len(lines)
	// With wrapping off each line takes one row, however wide its characters are.
	return "\x1b[?7l" + strings.Join(lines, "\n") + "\x1b[?7h\n"
}

func (t *task) heading() string {
	switch {
	case len(t.awaited) > 0:
		return fmt.Sprint(t.title, ": waiting for ", len(t.awaited))
	case t.saved > 0:
		return fmt.Sprintf("%s: %d objects", t.title, t.saved)
	}
	return t.title
}

// rows lists the objects that are awaited, the failed ones first.
func (t *task) rows() []row {
	var failing, others []row
	for _, ref := range slices.SortedFunc(maps.Keys(t.awaited), kube.Ref.Compare) {
		if s := t.awaited[ref]; s.State == wait.Failed {
			failing = append(failing, row{terminal.Red, about(ref, s.Message)})
		} else {
			others = append(others, row{terminal.Plain, about(ref, s.Message)})
		}
	}
	return append(failing, others...)
}

// overview has a row for each release. Those that run come first, so that a short screen shows them.
func overview(whole *task, releases []*task) (heading string, rows []row) {
	var failures, rest []row
	succeeded := 0
	for _, t := range releases {
		verb, _, _ := strings.Cut(t.title, " ")
		switch awaited := t.rows(); {
		case t.running() && len(awaited) > 0:
			rows = append(rows, row{awaited[0].colour, fmt.Sprintf("%s: waiting for %d: %s", t.name(), len(awaited), awaited[0].text)})
		case t.running():
			rows = append(rows, row{terminal.Plain, t.name() + ": " + verb})
		case t.outcome == failed:
			failures = append(failures, row{terminal.Red, t.name() + ": " + failed})
		case t.outcome == done:
			succeeded, rest = succeeded+1, append(rest, row{terminal.Green, t.name() + ": " + done})
		default:
			rest = append(rest, row{terminal.Faint, t.name() + ": not begun"})
		}
	}
	if heading = fmt.Sprintf("%d running, %d done", len(rows), succeeded); whole.running() {
		heading = whole.title + ": " + heading
	}
	return heading, slices.Concat(rows, failures, rest)
}
