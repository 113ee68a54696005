package progress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/davit/davit/contrib/internal/terminal"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const savedPerLine = 500

// id tells releases apart. Only a stack names their clusters.
type id struct {
	cluster string
	key     release.Key
}

// task is what is known of the run of one release, or of other work.
type task struct {
	id
	// title is empty until the work has begun, and outcome until it has ended.
	title, outcome string
	// awaited holds the objects that have been seen to be not ready, and still are.
	awaited map[kube.Ref]wait.Status
	saved   int
}

// The outcomes.
const (
	done   = "done"
	failed = "failed"
)

func newTask(of id) *task { return &task{id: of, awaited: map[kube.Ref]wait.Status{}} }

func (t *task) running() bool { return t.title != "" && t.outcome == "" }

func (t *task) name() string {
	if t.cluster == "" {
		return terminal.OneLine(t.key.String())
	}
	return terminal.OneLine(t.key.String() + " on " + t.cluster)
}

func several(releases []*task) bool {
	return len(releases) > 1 || (len(releases) == 1 && releases[0].cluster != "")
}

func (d *Display) taskOf(e release.Event) *task {
	others := []release.Operation{"", release.OperationSave, release.OperationRestore, release.OperationAnnotate, release.OperationDelete, release.OperationMigrate,
		release.OperationVerify, release.OperationExport}
	if e.Cluster == "" && (e.Stack != "" || slices.Contains(others, e.Operation)) {
		return d.whole
	}
	of := id{e.Cluster, e.Key}
	if i := slices.IndexFunc(d.releases, func(t *task) bool { return t.id == of }); i >= 0 {
		return d.releases[i]
	}
	if e.Type == release.EventFinished && e.Cluster == "" { // there has been nothing to show of it
		return newTask(of)
	}
	d.releases = append(d.releases, newTask(of))
	return d.releases[len(d.releases)-1]
}

// Event shows a step of a run. Give it to davit.WithEvents.
func (d *Display) Event(e release.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t, subject := d.taskOf(e), e.Key.String()
	if t == d.whole && e.Stack != "" {
		subject = "stack " + subject
	}
	switch e.Type {
	case release.EventProgress:
		d.status(t, wait.Status{Ref: e.Ref, State: e.State, Message: e.Message})
	case release.EventWarning:
		text := e.Message
		if e.Ref != (kube.Ref{}) && !strings.Contains(text, e.Ref.String()) {
			text = about(e.Ref, text)
		}
		d.say(t, terminal.Yellow, "Warning:", text)
	case release.EventQueued:
		d.say(t, terminal.Yellow, "queued", e.Message)
	case release.EventPlanned:
		if e.Message != "" && e.Operation != release.OperationTest {
			d.say(t, terminal.Faint, "planned", e.Message)
		}
		d.begin(t, string(e.Operation)+" "+subject)
	case release.EventObject:
		d.object(t, e)
	case release.EventBytes:
		d.bytes(t, e)
	case release.EventHookStarted:
		d.say(t, terminal.Cyan, "running", fmt.Sprintf("%s hook %s", e.Message, e.Ref))
	case release.EventLog:
		d.say(t, terminal.Faint, "["+terminal.OneLine(e.Pod+"/"+e.Container)+"]", e.Message)
	case release.EventHookFinished:
		if e.Err != nil {
			d.say(t, terminal.Red, failed, fmt.Sprintf("%s hook %s", e.Message, e.Ref))
		}
	case release.EventRollingBack:
		d.say(t, terminal.Red, "undoing", fmt.Sprintf("the %s, which failed", e.Operation))
		d.begin(t, "undo "+subject)
	case release.EventFinished:
		d.finish(t, e.Err)
	}
}

func (d *Display) begin(t *task, title string) {
	d.write(d.live.erase())
	clear(t.awaited)
	t.title, t.outcome, t.saved = terminal.OneLine(title), "", 0
}

// finish leaves the error's text to the caller, who gets it too.
func (d *Display) finish(t *task, err error) {
	d.write(d.live.erase())
	if !t.running() {
		return
	}
	clear(t.awaited)
	if t.outcome = done; err != nil {
		t.outcome = failed
	}
	if t != d.whole && several(d.releases) {
		d.say(t, colourOf(t.outcome), t.outcome, "")
	}
}

func colourOf(outcome string) terminal.Colour {
	if outcome == failed {
		return terminal.Red
	}
	return terminal.Green
}

func (d *Display) object(t *task, e release.Event) {
	c, word := terminal.Yellow, strings.TrimSuffix(string(e.Action), "e")+"ed"
	switch e.Action {
	case release.ActionCreate:
		c = terminal.Green
	case release.ActionDelete:
		c = terminal.Red
	case release.ActionKeep:
		c, word = terminal.Cyan, "kept"
	case release.ActionUnchanged:
		return
	case release.ActionSave:
		d.countSaved(t)
		return
	}
	d.say(t, c, word, about(e.Ref, e.Message))
}

// countSaved reports a backup's objects by their number, since it may have tens of thousands.
func (d *Display) countSaved(t *task) {
	switch t.saved++; {
	case d.live != nil:
	case t.saved%savedPerLine == 0:
		d.write(fmt.Sprintf("saving: %d objects so far\n", t.saved))
	case t.saved == 1:
		d.write("saving objects\n")
	}
}

// bytes shows how far the files of a claim have come. In a frame it is one of the awaited objects until they are through.
func (d *Display) bytes(t *task, e release.Event) {
	if delete(t.awaited, e.Ref); d.live != nil && t.running() && e.Bytes != e.TotalBytes {
		t.awaited[e.Ref] = wait.Status{Ref: e.Ref, State: wait.Progressing, Message: e.Message}
		return
	}
	d.say(t, terminal.Plain, "data", about(e.Ref, e.Message))
}

// Status shows the state of an object in a wait of the program's own. Give it to wait.WithProgress.
func (d *Display) Status(s wait.Status) { d.locked(func() { d.status(d.whole, s) }) }

// status takes the state of an awaited object. One that is done when first seen is not worth a line.
func (d *Display) status(t *task, s wait.Status) {
	last, seen := t.awaited[s.Ref]
	gone := s.State == wait.Absent && (!seen || last.State == wait.Terminating)
	if t.awaited[s.Ref] = s; s.State == wait.Ready || gone {
		delete(t.awaited, s.Ref)
	}
	switch framed := d.live != nil && t.running(); {
	case s.State == wait.Ready && seen:
		d.say(t, terminal.Green, "ready", s.Ref.String())
	case gone && seen:
		d.say(t, terminal.Green, "gone", s.Ref.String())
	case s.State == wait.Failed && !framed:
		d.say(t, terminal.Red, failed, about(s.Ref, s.Message))
	case s.State != wait.Ready && !gone && !framed:
		d.say(t, terminal.Plain, "waiting", about(s.Ref, s.Message))
	}
}

func about(ref kube.Ref, message string) string {
	if message == "" {
		return ref.String()
	}
	return ref.String() + ": " + message
}
