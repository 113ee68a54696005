package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const savedPerLine = 500

// progress tells the error stream what a run is doing. What has happened is a line for good. What is awaited is a
// line at each change, or on a terminal a display under those lines that is drawn again and again.
type progress struct {
	mu sync.Mutex
	w  io.Writer
	palette
	// live is nil unless w is a terminal.
	live *display
	// awaited holds the objects that have been seen to be not ready, and still are.
	awaited map[kube.Ref]wait.Status
	saved   int
	// stop ends the live display. It may be repeated, and lines can still be written after it.
	stop func()
}

func newProgress(ctx context.Context, w io.Writer) *progress {
	p := &progress{w: w, palette: paletteFor(w), awaited: map[kube.Ref]wait.Status{}}
	if fd, ok := terminal(w); ok {
		p.live = &display{fd: fd, palette: p.palette, began: time.Now()}
	}
	stopped := make(chan struct{})
	follow, join := relay(func() { p.follow(ctx, stopped) })
	go follow()
	p.stop = sync.OnceFunc(func() {
		close(stopped)
		join()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.write(p.live.erase())
		p.live = nil
	})
	return p
}

// follow animates the display, and acknowledges a signal, since stopping cleanly takes a moment.
func (p *progress) follow(ctx context.Context, stopped <-chan struct{}) {
	var frames <-chan time.Time
	if p.live != nil {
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
			p.say(yellow, "stopping", "")
		case <-frames:
			p.redraw()
		}
	}
}

func (p *progress) redraw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write(p.live.erase() + p.live.draw(p.awaited))
}

// write drops errors: a run is not to fail because nobody is watching it.
func (p *progress) write(text string) {
	if text != "" {
		_, _ = io.WriteString(p.w, text)
	}
}

// say writes a line that starts with a coloured word.
func (p *progress) say(c colour, word, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.write(p.live.erase() + strings.TrimSpace(p.paint(c, word)+" "+oneLine(text)) + "\n")
}

func (p *progress) warn(text string) { p.say(yellow, "Warning:", text) }
func (p *progress) hint(text string) { p.say(cyan, "Hint:", text) }

func (p *progress) event(e release.Event) {
	switch e.Type {
	case release.EventProgress:
		p.status(wait.Status{Ref: e.Ref, State: e.State, Message: e.Message})
	case release.EventWarning:
		text := e.Message
		if e.Ref != (kube.Ref{}) && !strings.Contains(text, e.Ref.String()) {
			text = about(e.Ref, text)
		}
		p.warn(text)
	case release.EventQueued:
		p.say(yellow, "queued", e.Message)
	case release.EventPlanned:
		if e.Message != "" {
			p.say(faint, "planned", e.Message)
		}
		p.begin(string(e.Operation) + " " + e.Key.String())
	case release.EventObject:
		p.object(e)
	case release.EventHookStarted:
		p.say(cyan, "running", fmt.Sprintf("%s hook %s", e.Message, e.Ref))
	case release.EventHookFinished:
		if e.Err != nil {
			p.say(red, "failed", fmt.Sprintf("%s hook %s", e.Message, e.Ref))
		}
	case release.EventRollingBack:
		p.say(red, "undoing", fmt.Sprintf("the %s, which failed", e.Operation))
		p.begin("undo " + e.Key.String())
	}
}

// begin starts the live display afresh under a title. It is not shown before a plan is
// final, since until then an approval may be asking the user.
func (p *progress) begin(title string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if clear(p.awaited); p.live != nil {
		p.write(p.live.erase())
		p.live.title, p.live.detail = oneLine(title), ""
	}
}

func (p *progress) object(e release.Event) {
	c, word := yellow, strings.TrimSuffix(string(e.Action), "e")+"ed"
	switch e.Action {
	case release.ActionCreate:
		c = green
	case release.ActionDelete:
		c = red
	case release.ActionKeep:
		c, word = cyan, "kept"
	case release.ActionUnchanged:
		return
	case release.ActionSave:
		p.countSaved()
		return
	}
	p.say(c, word, about(e.Ref, e.Message))
}

// countSaved reports a backup's objects by their number, since it may have tens of thousands.
func (p *progress) countSaved() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.saved++; p.live != nil {
		p.live.detail = fmt.Sprintf(": %d objects", p.saved)
	} else if p.saved%savedPerLine == 0 {
		p.write(fmt.Sprintf("saving: %d objects so far\n", p.saved))
	} else if p.saved == 1 {
		p.write("saving objects\n")
	}
}

// status takes the state of an awaited object. One that is done when first seen is not worth a line.
func (p *progress) status(s wait.Status) {
	p.mu.Lock()
	last, seen := p.awaited[s.Ref]
	gone := s.State == wait.Absent && (!seen || last.State == wait.Terminating)
	if p.awaited[s.Ref] = s; s.State == wait.Ready || gone {
		delete(p.awaited, s.Ref)
	}
	live := p.live != nil
	p.mu.Unlock()
	switch {
	case s.State == wait.Ready && seen:
		p.say(green, "ready", s.Ref.String())
	case gone && seen:
		p.say(green, "gone", s.Ref.String())
	case s.State == wait.Failed && !live:
		p.say(red, "failed", about(s.Ref, s.Message))
	case s.State != wait.Ready && !gone && !live:
		p.say(plain, "waiting", about(s.Ref, s.Message))
	}
}

func about(ref kube.Ref, message string) string {
	if message == "" {
		return ref.String()
	}
	return ref.String() + ": " + message
}
