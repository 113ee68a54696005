// Package progress shows a person what davit's runs are doing, as the davit command does.
//
// What has happened is a line for good. What is awaited is a line at each change, or on a terminal a frame under those
// lines that is drawn again and again: with the objects of one release, or with a line for each of several.
// It heeds NO_COLOR and TERM=dumb, and removes from all text whatever a terminal would obey.
package progress

import (
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/davit/davit/contrib/internal/relay"
	"github.com/davit/davit/contrib/internal/terminal"
)

// Display writes progress to one stream. It is safe for concurrent use.
type Display struct {
	mu      sync.Mutex
	w       io.Writer
	palette terminal.Palette
	// live is nil unless w is a terminal.
	live *frame
	// whole is a stack, or any work that is not one release's. releases are in the order of their first events.
	whole    *task
	releases []*task
	stop     func()
}

// New returns a display on w, which is usually os.Stderr. It says so when ctx ends. Call Stop when the work is done.
func New(ctx context.Context, w io.Writer) *Display {
	if w == nil {
		w = io.Discard
	}
	d := &Display{w: w, palette: terminal.PaletteFor(w), whole: newTask(id{})}
	if fd, ok := terminal.Descriptor(w); ok {
		d.live = &frame{fd: fd, palette: d.palette, began: time.Now()}
	}
	stopped := make(chan struct{})
	follow, join := relay.New(func() { d.follow(ctx, stopped) })
	go follow()
	d.stop = sync.OnceFunc(func() {
		close(stopped)
		join()
		d.locked(func() {
			d.write(d.live.erase())
			d.live = nil
		})
	})
	return d
}

// Stop removes the frame, which has to be gone before anything else writes to the terminal, and ends its goroutine.
// It may be repeated. Whatever is shown afterwards is a plain line.
func (d *Display) Stop() { d.stop() }

// Warn shows a warning of the program's own.
func (d *Display) Warn(text string) {
	d.locked(func() { d.say(nil, terminal.Yellow, "Warning:", text) })
}

// Hint shows a piece of advice.
func (d *Display) Hint(text string) { d.locked(func() { d.say(nil, terminal.Cyan, "Hint:", text) }) }

// Begin shows the frame under a title, for work that has no plan, such as a wait or a backup. A run's frame appears by
// itself once its plan is final, since until then an approval may be asking the user.
func (d *Display) Begin(title string) { d.locked(func() { d.begin(d.whole, title) }) }

func (d *Display) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// follow animates the frame, and acknowledges a signal, since stopping cleanly takes a moment.
func (d *Display) follow(ctx context.Context, stopped <-chan struct{}) {
	var frames <-chan time.Time
	if d.live != nil {
		ticker := time.NewTicker(frameTime)
		defer ticker.Stop()
		frames = ticker.C
	}
	for cancelled := ctx.Done(); ; {
		select {
		case <-stopped:
			return
		case <-cancelled:
			cancelled = nil
			d.locked(func() { d.say(nil, terminal.Yellow, "stopping", "") })
		case <-frames:
			d.locked(func() { d.write(d.live.erase() + d.live.draw(d.whole, d.releases)) })
		}
	}
}

// write drops errors: a run is not to fail because nobody is watching it.
func (d *Display) write(text string) {
	if text != "" {
		_, _ = io.WriteString(d.w, text)
	}
}

// say writes a line that starts with a coloured word, after the name of the task's release if it is one of several.
func (d *Display) say(t *task, c terminal.Colour, word, text string) {
	line := strings.TrimSpace(d.palette.Paint(c, word) + " " + terminal.OneLine(text))
	if t != nil && t != d.whole && several(d.releases) {
		line = d.palette.Paint(terminal.Faint, t.name()+":") + " " + line
	}
	d.write(d.live.erase() + line + "\n")
}
