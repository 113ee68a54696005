package saved

import (
	"slices"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
)

// Stack is the plan for a stack.
type Stack struct {
	// After is the stack's newest revision that the plan went by, as Position gives it.
	After       string   `json:"after"`
	Environment string   `json:"environment,omitempty"`
	Selectors   []string `json:"selectors,omitempty"`
	Confirmed   bool     `json:"confirmed,omitempty"`
	Options     Options  `json:"options"`
	// Clusters are by name. The stack's own has the empty one.
	Clusters map[string]Header `json:"clusters"`
	Members  []Member          `json:"members"`
}

// Member is a release of a stack, or one that leaves it.
type Member struct {
	record.MemberID
	Leaves bool              `json:"leaves,omitempty"`
	Needs  []string          `json:"needs,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	Manner record.Manner     `json:"manner,omitzero"`
	// Pinned says why a direct run would render it again in its turn.
	Pinned string `json:"pinned,omitempty"`
	// Plan is nil for a release that is not selected. Wants are the objects that such a one has laid claim to.
	Plan  *Release   `json:"plan,omitempty"`
	Wants []kube.Ref `json:"wants,omitempty"`
}

// Member returns the release with that ID, or a zero one if the plan has none. s may be nil.
func (s *Stack) Member(id record.MemberID) Member {
	if s != nil {
		if i := slices.IndexFunc(s.Members, func(m Member) bool { return m.MemberID == id }); i >= 0 {
			return s.Members[i]
		}
	}
	return Member{}
}
