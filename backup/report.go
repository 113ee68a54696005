package backup

import (
	"time"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// ErrPartial means that a save could not read all that was selected. The error lists what, and why.
var ErrPartial = errors.New("the backup would be partial")

// Info describes a backup.
type Info struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	// Description and Annotations come from davit.WithDescription and davit.WithAnnotations.
	Description string            `json:"description,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// ServerVersion is that of the cluster that was saved.
	ServerVersion string `json:"serverVersion,omitempty"`
	Objects       int    `json:"objects"`
	// Size is that of the objects and histories in bytes, before compression.
	Size     int64         `json:"size"`
	Releases []ReleaseInfo `json:"releases,omitempty"`
	// Volumes are the claims whose files it holds.
	Volumes []VolumeInfo `json:"volumes,omitempty"`
	// Consistent says that all objects were read at one point in time. If not, a warning says why.
	Consistent bool `json:"consistent"`
	// Missing lists what could not be read. A backup with any is partial.
	Missing  []string `json:"missing,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Key returns the backup's key.
func (i Info) Key() release.Key { return release.Key{Namespace: i.Namespace, Name: i.Name} }

// ReleaseInfo names a release in a backup, and its newest revision there.
type ReleaseInfo struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Revision  int    `json:"revision"`
}

// VolumeInfo describes the saved files of a claim.
type VolumeInfo struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Size is that of the files in bytes, before sharing and compression. Files counts folders and links too.
	Size  int64 `json:"size"`
	Files int64 `json:"files"`
	// Stopped says that no pod was using the claim while it was copied.
	Stopped bool `json:"stopped,omitempty"`
}

// Outcome is what a restore did with an object or a release, or in a dry run would do.
type Outcome string

// The outcomes.
const (
	// Created did not exist.
	Created Outcome = "created"
	// Updated was overwritten, had the saved fields merged in, or was linked to its owners.
	// A release that is updated has a new revision.
	Updated Outcome = "updated"
	// Unchanged exists as it was saved.
	Unchanged Outcome = "unchanged"
	// Differs exists in another form, and was left alone. That is no failure.
	Differs Outcome = "differs"
	// Skipped is not for a restore to write, such as a Deployment's pod. The reason says why.
	Skipped Outcome = "skipped"
	// Failed was refused, or not reached before the restore ended.
	Failed Outcome = "failed"
)

// Report is the outcome of a restore. Secrets in it are masked.
type Report struct {
	// Objects has an entry for each saved object that the filter lets through, and for each namespace that had
	// to be made for them, in the order of restoring.
	Objects  []ObjectResult  `json:"objects"`
	Releases []ReleaseResult `json:"releases,omitempty"`
	Warnings []string        `json:"warnings,omitempty"`
	// Digest is set by a dry run, for davit.WithPlanDigest, and by a restore whose plan was reviewed.
	Digest string `json:"digest,omitempty"`
}

// ObjectResult is what became of one object.
type ObjectResult struct {
	// Ref is the object as restored, and Saved as the backup has it. Saved is zero for a namespace that it lacks.
	Ref     kube.Ref `json:"ref"`
	Saved   kube.Ref `json:"saved,omitzero"`
	Outcome Outcome  `json:"outcome"`
	Reason  string   `json:"reason,omitempty"`
	// UID is that of the live object, if there is one.
	UID types.UID `json:"uid,omitempty"`
	// Err is set if the object failed. The restore's error holds it too, as a *release.ObjectError.
	Err error `json:"-"`
}

// ReleaseResult is what became of one release's history.
type ReleaseResult struct {
	// ReleaseInfo is the release as it is after the restore.
	ReleaseInfo
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`
}

// Count returns the number of objects with the given outcome.
func (r *Report) Count(outcome Outcome) int {
	n := 0
	for _, o := range r.Objects {
		if o.Outcome == outcome {
			n++
		}
	}
	return n
}
