package engine

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/release"
)

// rules decide what happens to an object from its wanted, recorded and live forms alone, with no request.
type rules struct {
	identity
	*opt.Settings
}

func (r rules) ours(s *step) bool { return s.live != nil && r.owns(s.live, s.entry.UID) }

// decide sets the action of a wanted object.
func (r rules) decide(s *step) error {
	same := s.entry.Digest == s.want.digest
	gone := s.live == nil || s.live.DeletionTimestamp != nil
	s.mayRecreate = s.mayRecreate || r.Recreate || s.want.recreate != ""
	switch {
	case gone && same && s.want.expires:
		s.live = nil
		s.set(release.ActionUnchanged, "it finished, and its TTL removed it")
	case s.live == nil && s.entry.UID != "":
		s.set(release.ActionCreate, "it was deleted")
	case s.live == nil:
		s.set(release.ActionCreate, "")
	case gone:
		s.set(release.ActionCreate, "it is being deleted, which is awaited first")
	case !r.ours(s):
		s.set(release.ActionAdopt, "it "+r.holder(s.live))
		return r.mayAdopt(s, r.Adoption)
	case s.want.createOnly:
		s.set(release.ActionUnchanged, "it is create-only")
	case same && s.entry.Fingerprint != "" && s.entry.Fingerprint == r.fingerprint(s.live) && !writtenByAlias(s, r.manager):
		s.set(release.ActionUnchanged, "")
	case same:
		s.doubt = true
		s.set(release.ActionUpdate, "it has drifted")
	case s.entry.Digest == "":
		s.doubt = true
		s.set(release.ActionUpdate, "it differs from its manifest")
	default:
		s.set(release.ActionUpdate, "its manifest changed")
	}
	return nil
}

// decideDropped sets the action of a live object that the release no longer wants.
func (r rules) decideDropped(s *step, reason string) {
	s.set(release.ActionDelete, reason)
	if why := r.spare(s); why != "" {
		s.set(release.ActionKeep, why)
	}
}

// spare returns why a live object must not be deleted, or "". Every deletion asks it, right before the request.
func (r rules) spare(s *step) string {
	// A hook's Job or Pod can only run again by being replaced, whatever marks it has.
	rerun := s.Phase != "" && is(s.Ref, kindJob, kindPod)
	mark := cmp.Or(keepMark(s.live.Annotations), keepMark(s.live.Labels))
	switch {
	case s.Action != release.ActionRecreate && !r.ours(s):
		return "it is no longer ours: it " + r.holder(s.live)
	case r.KeepObjects:
		return "the release is only forgotten"
	case s.entry.Adopted && s.want == nil:
		return "it existed before a run that did not succeed adopted it"
	case mark != "" && !rerun:
		return "it is marked with " + mark
	case s.entry.Keep && !rerun:
		return "its manifest marked it to be kept"
	case is(s.Ref, dataKinds()...) && !r.mayLose(s.Ref.Kind):
		return "deleting it would lose data, which is not allowed"
	}
	return s.shields
}

func (r rules) mayLose(kind string) bool {
	return r.AllowDataLoss && (len(r.DataLossKinds) == 0 || slices.Contains(r.DataLossKinds, kind))
}
