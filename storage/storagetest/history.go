package storagetest

import "fmt"

type verb int

const (
	verbGet verb = iota
	verbPut
	verbDelete
	verbs
)

type outcome string

const (
	succeeded outcome = "ok"
	notFound  outcome = "not found"
	conflict  outcome = "conflict"
	// unknown is the outcome of a call that may take effect at any later time, or never.
	unknown outcome = "unavailable"
)

// call is one call on a key. Every write has a value of its own, so a value stands for its version;
// the empty value means absent.
type call struct {
	verb verb
	// requires is the value that a write is conditional on.
	requires string
	// value is what the call read or tried to write.
	value      string
	outcome    outcome
	start, end int64
}

func (c call) String() string {
	name := [verbs]string{"Get", "Put", "Delete"}[c.verb]
	return fmt.Sprintf("{time %d-%d: %s if %q, value %q: %s}", c.start, c.end, name, c.requires, c.value, c.outcome)
}

// apply returns the key's value after c, and whether c's outcome is possible when the key holds value.
func (c call) apply(value string) (string, bool) {
	want, next := conflict, value
	switch {
	case value == "" && c.verb != verbPut:
		want = notFound
	case c.verb == verbGet:
		if c.value == value {
			want = succeeded
		}
	case value == c.requires:
		want, next = succeeded, c.value
	}
	return next, c.outcome == unknown || c.outcome == want && (c.verb != verbGet || want != conflict)
}

// linearizable searches for an order of at most 64 calls that agrees with their times and outcomes.
func linearizable(history []call) bool {
	type state struct {
		done  uint64
		value string
	}
	deadEnds := map[state]bool{}
	var search func(state) bool
	search = func(s state) bool {
		// The next call must have started before every other that is left has ended.
		firstEnd := int64(-1)
		for i, c := range history {
			if s.done&(1<<i) == 0 && c.outcome != unknown && (firstEnd < 0 || c.end < firstEnd) {
				firstEnd = c.end
			}
		}
		if firstEnd < 0 {
			return true
		}
		if deadEnds[s] {
			return false
		}
		for i, c := range history {
			if s.done&(1<<i) != 0 || c.start > firstEnd {
				continue
			}
			next, possible := c.apply(s.value)
			idle := c.outcome == unknown && next == s.value // the same as never taking effect
			if possible && !idle && search(state{done: s.done | 1<<i, value: next}) {
				return true
			}
		}
		deadEnds[s] = true
		return false
	}
	return search(state{})
}
