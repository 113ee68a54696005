package record

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Release is the state in a release's head.
type Release struct {
	// Manager is the field manager of the last successful run.
	Manager string `json:"manager,omitempty"`
	// Revisions are in ascending order.
	Revisions []Revision `json:"revisions,omitempty"`
	// Imported identifies the history that the release began with, if that came from elsewhere.
	Imported  string `json:"imported,omitempty"`
	Inventory Blob   `json:"inventory,omitzero"`
	// Cluster is the one that the release is in. It is set only if the records are not.
	Cluster Cluster `json:"cluster,omitzero"`
}

// Format implements State. A program that knows only the first would replace the generated values, so it must refuse.
func (r Release) Format() int { return FormatOf(r.KeepsGenerated()) }

// FormatOf returns the format of a record or archive by whether a release in it keeps generated values.
func FormatOf(keepsGenerated bool) int {
	if keepsGenerated {
		return 2
	}
	return 1
}

// KeepsGenerated reports whether the release keeps the values that its source generates.
func (r Release) KeepsGenerated() bool {
	return r.Find(func(rev *Revision) bool { return rev.Source.KeepsGenerated }) != nil
}

// Blobs implements State.
func (r Release) Blobs() []Blob {
	if len(r.Revisions) == 0 {
		return nil
	}
	blobs := []Blob{r.Inventory}
	for _, rev := range r.Revisions {
		blobs = append(blobs, rev.Contents)
	}
	return blobs
}

// Revision is the stored summary of a revision.
type Revision struct {
	Number       int    `json:"number"`
	Status       string `json:"status"`
	Operation    string `json:"operation"`
	RolledBackTo int    `json:"rolledBackTo,omitempty"`
	// Undo marks a rollback to the previous revision, so that repeating it does not toggle back.
	Undo bool `json:"undo,omitempty"`
	// Progress is how far an uninstall got, so that its next attempt runs no hook whose needs are gone.
	Progress    Progress          `json:"progress,omitempty"`
	Started     time.Time         `json:"started"`
	Finished    time.Time         `json:"finished,omitzero"`
	Description string            `json:"description,omitempty"`
	Error       string            `json:"error,omitempty"`
	Source      Source            `json:"source,omitzero"`
	Images      []string          `json:"images,omitempty"`
	Owner       string            `json:"owner,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// Digest covers the rendering and the values.
	Digest    string `json:"digest,omitempty"`
	HasValues bool   `json:"hasValues,omitempty"`
	HasHooks  bool   `json:"hasHooks,omitempty"`
	// Secrets counts the values that are marked as secret, so that a run reads only the revisions that have some.
	Secrets int `json:"secrets,omitempty"`
	// Contents is shared with the revision that a rollback or uninstall took it from.
	Contents Blob `json:"contents,omitzero"`
}

// Progress is a point in an uninstall.
type Progress int

// The points, in order.
const (
	// Deleting follows the pre hooks. Until then the release is whole.
	Deleting Progress = iota + 1
	// Finishing follows the post hooks.
	Finishing
)

// Source is the stored manifest.Info.
type Source struct {
	Name           string `json:"name,omitempty"`
	Version        string `json:"version,omitempty"`
	AppVersion     string `json:"appVersion,omitempty"`
	Digest         string `json:"digest,omitempty"`
	Verified       string `json:"verified,omitempty"`
	FromHelm       bool   `json:"fromHelm,omitempty"`
	KeepsGenerated bool   `json:"keepsGenerated,omitempty"`
}

// Is reports whether the revision exists and has the given status.
func (r *Revision) Is(status release.Status) bool { return r != nil && r.Status == string(status) }

// Good reports whether the revision exists and succeeded in deploying its contents.
func (r *Revision) Good() bool { return r.Is(release.StatusDeployed) || r.Is(release.StatusSuperseded) }

// Summary returns the public form of the revision.
func (r *Revision) Summary(key release.Key) release.Summary {
	if r == nil {
		return release.Summary{Namespace: key.Namespace, Name: key.Name}
	}
	return release.Summary{
		Namespace: key.Namespace, Name: key.Name, Revision: r.Number, Status: release.Status(r.Status),
		Operation: release.Operation(r.Operation), RolledBackTo: r.RolledBackTo, Started: r.Started, Finished: r.Finished,
		Description: r.Description, Error: r.Error, Source: manifest.Info(r.Source), Images: slices.Clone(r.Images),
		Owner: r.Owner, Labels: maps.Clone(r.Labels), Annotations: maps.Clone(r.Annotations),
	}
}

// RevisionOf returns the stored form of a summary, as yet without contents.
func RevisionOf(s release.Summary) Revision {
	return Revision{
		Number: s.Revision, Status: string(s.Status), Operation: string(s.Operation), RolledBackTo: s.RolledBackTo,
		Started: s.Started.UTC(), Finished: s.Finished.UTC(), Description: s.Description, Error: s.Error, Source: Source(s.Source),
		Images: s.Images, Owner: s.Owner, Labels: s.Labels, Annotations: s.Annotations,
	}
}

// Find returns the newest revision that match accepts, or nil.
func (r Release) Find(match func(*Revision) bool) *Revision {
	for i := range slices.Backward(r.Revisions) {
		if match(&r.Revisions[i]) {
			return &r.Revisions[i]
		}
	}
	return nil
}

// Newest returns the newest revision, or nil.
func (r Release) Newest() *Revision { return r.Find(func(*Revision) bool { return true }) }

// Revision returns the revision with that number, or nil.
func (r Release) Revision(number int) *Revision {
	return r.Find(func(rev *Revision) bool { return rev.Number == number })
}

// LastGood returns the newest revision that succeeded, or nil.
func (r Release) LastGood() *Revision { return r.Find((*Revision).Good) }

// Installed returns the last good revision unless an uninstall has begun deleting since, and otherwise nil.
func (r Release) Installed() *Revision {
	last := r.Find(func(rev *Revision) bool {
		return rev.Good() || rev.Is(release.StatusUninstalled) || rev.Progress >= Deleting
	})
	if !last.Good() {
		return nil
	}
	return last
}

// Current returns the revision that best describes the release: the installed one, or else the newest.
// It is nil if there is no release, or only the history of an uninstalled one.
func (r Release) Current() *Revision {
	if installed := r.Installed(); installed != nil {
		return installed
	}
	if newest := r.Newest(); !newest.Is(release.StatusUninstalled) {
		return newest
	}
	return nil
}

// With returns the state with rev added or replaced. Any other pending revision belonged to a dead run, and
// becomes interrupted; a deployed one is superseded if rev succeeded.
func (r Release) With(rev Revision) Release {
	r.Revisions = slices.DeleteFunc(slices.Clone(r.Revisions), func(old Revision) bool { return old.Number == rev.Number })
	for i := range r.Revisions {
		switch old := &r.Revisions[i]; {
		case old.Is(release.StatusPending):
			old.Status = string(release.StatusInterrupted)
		case old.Is(release.StatusDeployed) && (rev.Is(release.StatusDeployed) || rev.Is(release.StatusUninstalled)):
			old.Status = string(release.StatusSuperseded)
		}
	}
	r.Revisions = append(r.Revisions, rev)
	return r
}

// Relinked returns the state with other contents in each revision that had the old ones.
func (r Release) Relinked(old, contents Blob) Release {
	r.Revisions = slices.Clone(r.Revisions)
	for i := range r.Revisions {
		if slices.Equal(r.Revisions[i].Contents.Chunks, old.Chunks) {
			r.Revisions[i].Contents = contents
		}
	}
	return r
}

// Trimmed returns the state with at most limit revisions, not counting the last good one, nor the one
// that an unfinished rollback is heading for.
func (r Release) Trimmed(limit int) Release {
	good, newest, cut := r.LastGood(), r.Newest(), len(r.Revisions)-limit
	var kept []Revision
	for i := range r.Revisions {
		if i >= cut || &r.Revisions[i] == good || (!newest.Good() && r.Revisions[i].Number == newest.RolledBackTo) {
			kept = append(kept, r.Revisions[i])
		}
	}
	r.Revisions = kept
	return r
}

// Fitted returns the state trimmed to limit, unless that is 0, and further if the head would not fit in one entry.
func (r Release) Fitted(limit int) Release {
	if limit > 0 {
		r = r.Trimmed(limit)
	}
	for limit := len(r.Revisions); limit > 1 && !Fits(r); {
		limit = limit * 9 / 10
		r = r.Trimmed(limit)
	}
	return r
}

// Fits reports whether a head with this state has room for a lock too.
func Fits(state State) bool {
	encoded, err := json.Marshal(state)
	return err == nil && len(encoded) <= MaxState
}

// Closed returns the revision as it is recorded at the end of its run, which failure, if any, explains.
func (r Revision) Closed(status release.Status, failure error) Revision {
	const maxErrorText = 2 << 10
	if r.Status, r.Finished = string(status), Now(); failure != nil {
		text := failure.Error()
		r.Error = strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")
	}
	return r
}

// Now returns the time as a revision holds it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Overlay returns a copy of base with the changes, of which an empty one removes its key. It is nil if nothing is left.
func Overlay(base, changes map[string]string) map[string]string {
	out := map[string]string{}
	maps.Copy(out, base)
	maps.Copy(out, changes)
	if maps.DeleteFunc(out, func(key, _ string) bool { value, changed := changes[key]; return changed && value == "" }); len(out) == 0 {
		return nil
	}
	return out
}

// NoRevision returns the error for a revision that is not in the history.
func (r Release) NoRevision(key release.Key, number int) error {
	var kept []int
	for _, rev := range r.Revisions {
		kept = append(kept, rev.Number)
	}
	return errs.New(release.ErrNotFound, "release %s has no revision %d: its history holds %v", key, number, kept)
}

// RollbackTarget returns the revision with that number, or for 0 the one that rollback.Previous stands for.
func (r Release) RollbackTarget(key release.Key, revision int) (*Revision, error) {
	newest := r.Newest()
	switch {
	case revision < 0:
		return nil, errs.Invalid("the revision is %d: give a positive one, or 0 for the previous", revision)
	case newest == nil:
		return nil, errs.NoRelease(key)
	case revision > 0 && r.Revision(revision) == nil:
		return nil, r.NoRevision(key, revision)
	case revision > 0:
		return r.Revision(revision), nil
	case newest.Good() && newest.Undo:
		return newest, nil
	}
	// A rollback that did not get through is finished, not undone.
	if target := r.Revision(newest.RolledBackTo); newest.Undo && target != nil {
		return target, nil
	}
	if before := r.Find(func(rev *Revision) bool { return rev.Good() && rev != newest }); before != nil {
		return before, nil
	}
	return nil, errs.New(release.ErrNotFound, "there is no good revision before %d", newest.Number)
}
