package record

import (
	"maps"
	"slices"
	"time"

	"github.com/davit/davit/kube"
)

// Stack is the state in a stack's head. Its revisions follow a release's rules, and have a layout in place of contents.
type Stack struct {
	Release
	// Layouts are by revision. The newest one has every release that the stack may have, so it is the inventory too.
	Layouts map[int]Layout `json:"layouts,omitempty"`
	// Copies are revisions of releases that have left, by digest, with contents among the stack's own chunks.
	Copies map[string]Revision `json:"copies,omitempty"`
}

// Layout says which releases a revision of a stack has, and where.
type Layout struct {
	Environment string `json:"environment,omitempty"`
	// Sites are the clusters by name. The stack's own has the empty one.
	Sites   map[string]Cluster `json:"sites"`
	Members []Member           `json:"members"`
	// Base is set while an atomic run has neither succeeded nor been undone, to the layout of revision BaseRevision.
	Base         *Layout `json:"base,omitempty"`
	BaseRevision int     `json:"baseRevision,omitempty"`
}

// MemberID names a release of a stack.
type MemberID struct {
	Cluster   string `json:"cluster,omitempty"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Member is one release in a layout.
type Member struct {
	MemberID
	Needs []MemberID `json:"needs,omitempty"`
	// Revision and Digest are those of the release's installed revision, if it has one. The number alone would not do,
	// since a release that leaves and comes back counts from 1 again.
	Revision int    `json:"revision,omitempty"`
	Digest   string `json:"digest,omitempty"`
	// Behind marks a release that the last run for it did not get through.
	Behind bool   `json:"behind,omitempty"`
	Manner Manner `json:"manner,omitzero"`
	// Leaving marks a release that is yet to be uninstalled.
	Leaving bool `json:"leaving,omitempty"`
	// Before is where undoing an atomic run returns the release to.
	Before *Before `json:"before,omitempty"`
	// Origin is where a release was when it joined, until a run with it succeeds. Should it leave by then, it is returned there.
	Origin *Before `json:"origin,omitempty"`
}

// Manner has those of a release's own options that a rollback and an uninstall need too.
type Manner struct {
	NoWait  bool          `json:"noWait,omitempty"`
	NoHooks bool          `json:"noHooks,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
}

// Before is a release as a run found it.
type Before struct {
	// Revision, Digest and Owner are those of its installed revision. Without one the run has brought the release,
	// and History says that there were the revisions of an uninstalled one.
	Revision int    `json:"revision,omitempty"`
	Digest   string `json:"digest,omitempty"`
	Owner    string `json:"owner,omitempty"`
	History  bool   `json:"history,omitempty"`
	// Found are the objects that the run adopts.
	Found []kube.Ref `json:"found,omitempty"`
}

// Format implements State.
func (Stack) Format() int { return 1 }

// Blobs implements State. A stack that has revisions is not empty, though it may have no chunk.
func (s Stack) Blobs() []Blob {
	blobs := s.Release.Blobs()
	for _, digest := range slices.Sorted(maps.Keys(s.Copies)) {
		blobs = append(blobs, s.Copies[digest].Contents)
	}
	return blobs
}

// Layout returns the layout of a revision, or an empty one for nil.
func (s Stack) Layout(rev *Revision) Layout {
	if rev == nil {
		return Layout{}
	}
	return s.Layouts[rev.Number]
}

// Holding returns the state with a revision added or replaced, trimmed to limit unless that is 0, and further if the
// head would not fit in one entry.
func (s Stack) Holding(rev Revision, layout Layout, limit int) Stack {
	all := map[int]Layout{}
	maps.Copy(all, s.Layouts)
	all[rev.Number], s.Release, s.Layouts = layout, s.With(rev), all
	if limit == 0 {
		limit = len(s.Revisions)
	}
	for s = s.trimmed(limit); limit > 1 && !Fits(s); s = s.trimmed(limit) {
		limit = limit * 9 / 10
	}
	return s
}

func (s Stack) trimmed(limit int) Stack {
	out := Stack{Release: s.Trimmed(limit), Layouts: map[int]Layout{}, Copies: map[string]Revision{}}
	for _, rev := range out.Revisions {
		out.Layouts[rev.Number] = s.Layouts[rev.Number]
		for _, m := range s.Layouts[rev.Number].Members {
			if copied, has := s.Copies[m.Digest]; has {
				out.Copies[m.Digest] = copied
			}
		}
	}
	return out
}
