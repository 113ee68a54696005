package operator

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/printable"
)

// Phase is what an operator's state means, whatever its word for it.
type Phase string

// The phases.
const (
	// Absent: there is no resource.
	Absent Phase = "absent"
	// Prepared: the resource exists, and no run has been asked for.
	Prepared Phase = "prepared"
	// Pending: a run has been asked for, and whatever the resource reports is still about an earlier one.
	Pending Phase = "pending"
	// InProgress: the operator is at work.
	InProgress Phase = "in progress"
	// Failed: the operator reports errors. It may yet try again.
	Failed Phase = "failed"
	// Installed and Uninstalled end a run.
	Installed   Phase = "installed"
	Uninstalled Phase = "uninstalled"
)

func (p Phase) final() bool { return p == Installed || p == Uninstalled }

// State is what the operator reports. While the phase is Pending, the report is withheld.
type State struct {
	Phase Phase `json:"phase"`
	// Reported is the operator's own word for it.
	Reported    string `json:"reported,omitempty"`
	Description string `json:"description,omitempty"`
	// Errors are as the operator wrote them. They are not masked, and may quote an override.
	Errors []ComponentError `json:"errors,omitempty"`
	// Triggered says that the trigger is on the resource. An operator that clears it, and has done so in the
	// phase Failed, has usually given up.
	Triggered bool `json:"triggered"`
}

// String returns the phase and the description, as one line that is safe to print on a terminal.
func (s State) String() string {
	if s.Description == "" {
		return string(s.Phase)
	}
	return string(s.Phase) + ": " + printable.Line(s.Description)
}

// ComponentError is an entry of the operator's error log.
type ComponentError struct {
	Component   string `json:"component,omitempty"`
	Log         string `json:"log"`
	Occurrences int    `json:"occurrences,omitempty"`
}

// read returns the resource's report at face value.
func (p *protocol) read(live *unstructured.Unstructured) (State, error) {
	s := State{Reported: textAt(live.Object, p.state), Description: textAt(live.Object, p.description), Triggered: p.goal(p.action(live)) != ""}
	entries, _ := valueAt(live.Object, p.errors).([]any)
	for _, entry := range entries {
		e := ComponentError{Component: textAt(entry, p.component), Log: textAt(entry, p.log)}
		if log, plain := entry.(string); plain {
			e.Log = log
		}
		count, _ := valueAt(entry, p.occurrences).(int64)
		e.Occurrences = int(count)
		s.Errors = append(s.Errors, e)
	}
	var known bool
	switch s.Phase, known = p.Status.Phases[s.Reported]; {
	case known:
	case s.Reported == "":
		s.Phase = Prepared
	default:
		return s, errs.Tag(ErrUnknownState, errors.Errorf("%s is %q, and the protocol knows only %q",
			p.Status.State, s.Reported, slices.Sorted(maps.Keys(p.Status.Phases))))
	}
	return s, nil
}

func (p *protocol) action(live *unstructured.Unstructured) string {
	return live.GetLabels()[p.Trigger.Label]
}

// goal returns the phase that a value of the trigger asks for, or "".
func (p *protocol) goal(action string) Phase {
	switch action {
	case "":
	case p.Trigger.Install:
		return Installed
	case p.Trigger.Uninstall:
		return Uninstalled
	}
	return ""
}

// valueAt returns nil for a field that is absent, or that the protocol does not name.
func valueAt(node any, path fields.Path) any {
	if value, _ := fields.Get(node, path); len(path) > 0 {
		return value
	}
	return nil
}

func textAt(node any, path fields.Path) string {
	if value := valueAt(node, path); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}
