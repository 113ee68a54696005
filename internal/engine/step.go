package engine

import (
	"cmp"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// step is all that a run knows and does about one object. Only one goroutine at a time changes it.
type step struct {
	release.Change
	resource kube.Resource
	// want is nil for an object that is dropped.
	want *object
	// entry is zero for an object that is not recorded.
	entry record.Entry
	// live is nil for an absent object. It follows the run's own writes.
	live *meta
	// whole is the entire live object, if planning had to read it.
	whole tree

	// predates says that the object was there before the run, and not in the inventory.
	predates bool
	// doubt means that only the server can tell whether an apply would change the object.
	doubt bool
	// vague means that the fingerprint would not show all drift, so none is recorded.
	vague bool
	// held marks a CRD that stays newer than a stored revision has it.
	held bool
	// leave are the fields that are not applied, because they are others' to set.
	leave []fields.Path
	// takeOver are the managers whose fields become ours, and handOver the fields that we give up, before the apply.
	takeOver []string
	handOver *fieldpath.Set
	// account says that the pods' account has to be spelled out, or the live one would stay.
	account bool
	// mayRecreate allows a deletion if the apply turns out to change an immutable field.
	mayRecreate bool
	// restart rolls the pods, and restartOnly says that there is nothing to apply besides.
	restart, restartOnly bool
	// shields is a reason to spare the object that its own metadata does not show.
	shields string
	// displaces are dropped Services that hold a port or address which this one wants.
	displaces []*step
	// orphan leaves what the object owns in place when it is deleted.
	orphan bool

	// refused keeps preflight from reporting an object a second time.
	refused bool
	// probed says that the apply has had its dry run, whose failure is in verdict.
	probed  bool
	verdict error
	// reads counts the dry runs that were repeated because the object changed under them.
	reads int

	// cleared says that the old object is out of the way, so that a recreate does not delete the new one.
	cleared bool
	// replaced says that there was such an object.
	replaced bool
	// attempted is set before the first write, and done after the last.
	attempted, done bool
}

func (s *step) version() string {
	if s.want != nil {
		return s.want.resource.Version
	}
	return s.entry.Version
}

func (s *step) stage() int {
	if s.want != nil {
		return s.want.stage
	}
	return s.entry.Stage
}

func (s *step) set(action release.Action, reason string) { s.Action, s.Reason = action, reason }

// pending reports whether the step has a write still to make.
func (s *step) pending() bool { return s.Action.Writes() && !s.done }

// modifies reports whether the step changes an object that exists, and goes on existing.
func (s *step) modifies() bool {
	return s.Action == release.ActionUpdate || s.Action == release.ActionAdopt
}

func (s *step) fail(err error) error {
	return cmp.Or(s.want, &object{ref: s.Ref}).fail(err)
}

func filter(steps []*step, keep func(*step) bool) (kept []*step) {
	for _, s := range steps {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

func inTier(steps []*step, tier Tier) []*step {
	return filter(steps, func(s *step) bool { return TierOf(s.Ref) == tier })
}

type refSet map[kube.Ref]bool
