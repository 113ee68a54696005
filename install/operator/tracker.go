package operator

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// annotationRun holds a mark. It is written with the trigger.
const annotationRun = "davit.dev/run"

// mark records what was asked for, and what the resource said just before.
type mark struct {
	ID     string    `json:"id"`
	Action string    `json:"action"`
	UID    types.UID `json:"uid"`
	// Version is the resource version from which the run's events follow.
	Version string `json:"version"`
	State   string `json:"state,omitempty"`
	// Errors and Run are digests of those fields.
	Errors string `json:"errors"`
	Run    string `json:"run"`
}

func (p *protocol) mark(live *unstructured.Unstructured, action, id string) mark {
	return mark{
		ID: id, Action: action, UID: live.GetUID(), Version: live.GetResourceVersion(), State: textAt(live.Object, p.state),
		Errors: digest(valueAt(live.Object, p.errors)), Run: digest(valueAt(live.Object, p.run)),
	}
}

// markOn returns the zero mark if there is none, or if it was copied from another object, as by a restore.
func markOn(live *unstructured.Unstructured) mark {
	var m mark
	if json.Unmarshal([]byte(live.GetAnnotations()[annotationRun]), &m) != nil || m.UID != live.GetUID() {
		return mark{}
	}
	return m
}

func digest(value any) string {
	encoded, _ := json.Marshal(value) // it was decoded from JSON
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

// tracker tells the reports of the newest run from those that an earlier one left on the resource.
// Any change to the status proves nothing: Kyma's operator updates its conditions while the state is still the old one.
type tracker struct {
	*protocol
	// credulous takes every report for the newest run's.
	credulous bool

	asked mark
	// wanted is the phase that the newest run should end in, if that is known.
	wanted Phase
	// begun is set once the operator is known to have taken that run up.
	begun bool
}

// observe returns the state of the newest run. It must see the resource's versions in order, but may miss some.
func (t *tracker) observe(live *unstructured.Unstructured) (State, error) {
	if live == nil {
		return State{Phase: Absent}, nil
	}
	s, err := t.read(live)
	if m := markOn(live); m != t.asked {
		t.asked, t.wanted, t.begun = m, t.goal(m.Action), false
	}
	if s.Triggered { // perhaps by hand
		t.wanted = t.goal(t.action(live))
	}
	now, marked := t.mark(live, "", ""), t.asked != mark{}
	t.begun = t.begun || t.credulous || !marked || now.State != t.asked.State || now.Run != t.asked.Run ||
		(t.Trigger.Cleared && !s.Triggered) || (s.Phase == Failed && now.Errors != t.asked.Errors)

	waiting := s.Triggered && (s.Phase == Prepared || (s.Phase.final() && (t.Trigger.Cleared || s.Phase != t.wanted)))
	if err == nil && s.Phase != InProgress && (waiting || !t.begun) {
		return State{Phase: Pending, Triggered: s.Triggered}, nil
	}
	return s, err
}
