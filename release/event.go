package release

import (
	"encoding/json"
	"time"

	"github.com/davit/davit/internal/printable"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

// EventType says what an Event reports. Later versions may add types.
type EventType string

// The event types.
const (
	// EventQueued: another run holds the lock, and this one waits for it.
	EventQueued EventType = "queued"
	// EventPlanned: the plan is final, and nothing has been changed yet.
	EventPlanned EventType = "planned"
	// EventWarning: Message holds a warning, which the plan lists too.
	EventWarning EventType = "warning"
	// EventHookStarted and EventHookFinished frame the run of the hook in Ref.
	EventHookStarted  EventType = "hook-started"
	EventHookFinished EventType = "hook-finished"
	// EventLog: Message is a line that Container, of a Pod of the hook or test in Ref, has printed.
	EventLog EventType = "log"
	// EventObject: Action was carried out on Ref.
	EventObject EventType = "object"
	// EventApplied: all objects of a stage are applied, and the wait for them comes next.
	EventApplied EventType = "applied"
	// EventProgress: the State of Ref has changed during a wait.
	EventProgress EventType = "progress"
	// EventBytes: Bytes of the files in the claim Ref have been saved, verified or restored, as Message says too.
	EventBytes EventType = "bytes"
	// EventRollingBack: an atomic run failed with Err and is being undone.
	EventRollingBack EventType = "rolling-back"
	// EventFinished is a call's last event. Err is the error that it returns.
	EventFinished EventType = "finished"
)

// Event reports a step of a run. Secrets in it are masked.
type Event struct {
	Type EventType
	Time time.Time
	// Key is that of the release or backup.
	Key       Key
	Operation Operation
	// Stack is set in a stack's run, to the stack's name. Cluster then names the release's cluster, and is empty in an
	// event of the stack itself, whose Key is the stack's.
	Stack, Cluster string
	// Ref is zero if the event is not about one object.
	Ref     kube.Ref
	Action  Action
	State   wait.State
	Message string
	Err     error
	// Pod and Container are set for a line of a log.
	Pod, Container string
	// Bytes and TotalBytes are those of an EventBytes. A save knows its total only in its last event.
	Bytes, TotalBytes int64
}

// String returns the event as one line for a log, without control characters.
func (e Event) String() string {
	s := string(e.Type)
	switch e.Type {
	case EventObject:
		s = string(e.Action)
	case EventProgress:
		s = string(e.State)
	}
	if e.Cluster != "" {
		s = e.Key.String() + " on " + e.Cluster + ": " + s
	} else if e.Stack != "" {
		s = "stack " + e.Key.String() + ": " + s
	}
	if e.Ref != (kube.Ref{}) {
		s += " " + e.Ref.String()
	}
	if e.Container != "" {
		s += " [" + e.Container + "]"
	}
	if e.Message != "" {
		s += ": " + e.Message
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return printable.Blank(s)
}

// MarshalJSON writes the fields that are set, with Key as "namespace" and "name", and Err as the text "error".
func (e Event) MarshalJSON() ([]byte, error) {
	failure := ""
	if e.Err != nil {
		failure = e.Err.Error()
	}
	return json.Marshal(struct {
		Type      EventType  `json:"type"`
		Time      time.Time  `json:"time,omitzero"`
		Namespace string     `json:"namespace,omitempty"`
		Name      string     `json:"name,omitempty"`
		Operation Operation  `json:"operation,omitempty"`
		Stack     string     `json:"stack,omitempty"`
		Cluster   string     `json:"cluster,omitempty"`
		Ref       kube.Ref   `json:"ref,omitzero"`
		Action    Action     `json:"action,omitempty"`
		State     wait.State `json:"state,omitempty"`
		Pod       string     `json:"pod,omitempty"`
		Container string     `json:"container,omitempty"`
		Message   string     `json:"message,omitempty"`
		Error     string     `json:"error,omitempty"`
		Bytes     int64      `json:"bytes,omitempty"`
		Total     int64      `json:"totalBytes,omitempty"`
	}{e.Type, e.Time, e.Key.Namespace, e.Key.Name, e.Operation, e.Stack, e.Cluster, e.Ref, e.Action, e.State, e.Pod, e.Container, e.Message, failure, e.Bytes, e.TotalBytes})
}
