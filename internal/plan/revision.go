package plan

import (
	"cmp"
	"maps"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

func nextNumber(state record.Release) int {
	return cmp.Or(state.Newest(), &record.Revision{}).Number + 1
}

// describe works out the revision that the run would make, and whether the newest one already is that.
func (d *draft) describe() error {
	r, from := d.Rendering, d.target.Stored
	rev := record.Revision{
		Number: nextNumber(d.State), Status: string(release.StatusPending), Operation: string(d.Operation), Undo: d.target.Undo, Started: record.Now(),
		Description: d.Description, Owner: d.Owner, Annotations: d.Annotations,
		Source: record.Source(r.Info), Images: r.Images, Digest: r.Digest, HasValues: len(r.Values) > 0, HasHooks: len(r.Hooks) > 0,
		Secrets: r.Secrets(),
	}
	// Labels last, so that a query keeps finding the release. The other metadata is each revision's own.
	rev.Labels = record.Overlay(cmp.Or(from, d.State.Current(), &rev).Labels, d.Labels)
	if from != nil {
		rev.Contents, rev.Source, rev.Images, rev.HasValues, rev.HasHooks = from.Contents, from.Source, from.Images, from.HasValues, from.HasHooks
		rev.Secrets = from.Secrets
		rev.Annotations = record.Overlay(from.Annotations, d.Annotations) // they describe the contents, as a commit does
		if d.Operation == release.OperationRollback {
			rev.RolledBackTo = from.Number
		}
	}
	newest, keeps := d.State.Newest(), d.State.KeepsGenerated()
	rev.Source.KeepsGenerated = rev.Source.KeepsGenerated || keeps
	deployed := newest.Is(release.StatusDeployed) && (newest.Digest == rev.Digest || newest == from)
	switch {
	case d.target.Observe, d.Operation == release.OperationTest, d.Uninstalls() && newest == nil:
	case d.Uninstalls() && d.State.Current() != nil:
		d.Scope, rev.Progress = Revise, newest.Progress
	case d.Uninstalls() && !d.KeepHistory:
		d.Scope = Refresh
	case d.Uninstalls():
	case d.target.MustMatch != nil && (!deployed || newest != d.target.MustMatch):
		return errs.New(release.ErrExists, "the release already exists, at revision %d, with other contents: upgrade it instead", newest.Number)
	case !deployed || d.Restart || rev.Secrets > newest.Secrets || rev.Source.KeepsGenerated != keeps: // new marks must be stored to last
		d.Scope = Revise
	// A description or annotations that the caller did not give are no reason for a new revision.
	case newest.Owner != rev.Owner || !maps.Equal(newest.Labels, rev.Labels) || (rev.Description != "" && rev.Description != newest.Description),
		rev.Source.Verified != "" && rev.Source.Verified != newest.Source.Verified,
		len(d.Annotations) > 0 && !maps.Equal(rev.Annotations, newest.Annotations):
		d.Scope, rev.Contents = Relabel, newest.Contents
	}
	d.Revision = rev
	return nil
}
