package wait

import "github.com/davit/davit/kube"

// State is how far an object has come.
type State string

// The states.
const (
	// Ready means that there is positive evidence about the object's current generation.
	Ready State = "ready"
	// Progressing means not ready yet.
	Progressing State = "progressing"
	// Failed means that the object will not become ready without a change.
	Failed State = "failed"
	// Terminating means that the object is being deleted.
	Terminating State = "terminating"
	// Absent means that the object does not exist.
	Absent State = "absent"
)

// Status is the last known state of one object.
type Status struct {
	Ref     kube.Ref `json:"ref"`
	State   State    `json:"state"`
	Message string   `json:"message,omitempty"`
	// Causes explain why the object is not ready, where that is known.
	Causes []Cause `json:"causes,omitempty"`
}

// Cause is one reason for which an object is not ready. Pod and Container are empty if none is involved.
type Cause struct {
	Pod       string `json:"pod,omitempty"`
	Container string `json:"container,omitempty"`
	// Reason is Kubernetes' word for it, such as "CrashLoopBackOff".
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
	// Events are the latest warning events, oldest first.
	Events []string `json:"events,omitempty"`
	// Log holds the container's last lines.
	Log []string `json:"log,omitempty"`
}
