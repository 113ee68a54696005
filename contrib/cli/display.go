package cli

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

const (
	frameTime = 100 * time.Millisecond
	// maxRows bounds the objects that the display lists.
	maxRows = 10
)

// display is the part of a terminal that is drawn again at each frame. It leaves the cursor visible and the
// terminal's modes as they were, so a process that is killed leaves nothing to mend.
type display struct {
	fd int
	palette
	began time.Time
	// title is empty while there is nothing to show.
	title, detail string
	// height is the number of lines on the screen.
	height int
}

// erase returns what removes the display from the screen.
func (d *display) erase() string {
	if d == nil || d.height == 0 {
		return ""
	}
	up := d.height
	d.height = 0
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", up)
}

// draw returns a frame: a heading, and the objects that are awaited.
func (d *display) draw(awaited map[kube.Ref]wait.Status) string {
	if d.title == "" {
		return ""
	}
	rows, columns := maxRows, math.MaxInt
	if width, height, err := term.GetSize(d.fd); err == nil && height > 0 && width > 0 {
		rows, columns = max(min(rows, height-3), 0), width // the cursor cannot go up into what has scrolled away
	}
	spinner, elapsed := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"), time.Since(d.began)
	heading := d.paint(cyan, string(spinner[int(elapsed/frameTime)%len(spinner)])) + " " + d.title + d.detail
	if len(awaited) > 0 {
		heading += fmt.Sprint(": waiting for ", len(awaited))
	}
	lines := []string{heading + d.paint(faint, fmt.Sprintf(" (%s)", elapsed.Truncate(time.Second)))}
	for i, ref := range slices.SortedFunc(maps.Keys(awaited), kube.Ref.Compare) {
		if i == rows {
			lines = append(lines, fmt.Sprintf("  and %d more", len(awaited)-rows))
			break
		}
		c := plain
		if awaited[ref].State == wait.Failed {
			c = red
		}
		lines = append(lines, "  "+d.paint(c, shorten(oneLine(about(ref, awaited[ref].Message)), columns-2)))
	}
	d.height = len(lines)
	// With wrapping off each line takes one row, however wide its characters are.
	return "\x1b[?7l" + strings.Join(lines, "\n") + "\x1b[?7h\n"
}
