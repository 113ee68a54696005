package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// describe works out the revision that the run would make, and whether the newest one already is that.
func (r *run) describe(p *plan) error {
	rev := record.Revision{
		Number: p.number, Status: string(release.StatusPending), Operation: string(p.Operation), Undo: p.Undo, Started: now(),
		Description: r.Description, Owner: r.Owner, Annotations: r.Annotations,
		Source: record.Source(p.info), Images: p.images, Digest: p.digest, HasValues: len(p.values) > 0, HasHooks: len(p.hooks) > 0,
	}
	// Labels last, so that a query keeps finding the release. The other metadata is each revision's own.
	if base := cmp.Or(p.Stored, p.state.Current()); base != nil {
		rev.Labels = maps.Clone(base.Labels)
	}
	rev.Labels = overlay(rev.Labels, r.Labels)
	if from := p.Stored; from != nil {
		rev.Contents, rev.Source, rev.Images, rev.HasValues, rev.HasHooks = from.Contents, from.Source, from.Images, from.HasValues, from.HasHooks
		rev.Annotations = overlay(maps.Clone(from.Annotations), r.Annotations) // they describe the contents, as a commit does
		if p.Operation == release.OperationRollback {
			rev.RolledBackTo = from.Number
		}
	}
	p.revision = rev

	newest := p.state.Newest()
	switch {
	case p.uninstalls():
		p.mend = p.state.Current() == nil
		if newest != nil {
			p.revision.Progress = newest.Progress
		}
		p.stale = newest != nil && !r.KeepHistory
	case p.Observe:
		p.mend = true
	default:
		sameContents := newest != nil && (newest.Digest == rev.Digest || newest == p.Stored)
		if p.MustMatch != nil && (!sameContents || newest != p.MustMatch || !newest.Is(release.StatusDeployed)) {
			return Tag(release.ErrExists, errors.Errorf("the release already exists, at revision %d, with other contents: upgrade it instead", newest.Number))
		}
		p.mend = sameContents && newest.Is(release.StatusDeployed) && !r.Restart
		if p.relabel = p.mend && !r.sameMetadata(newest, &rev); p.relabel {
			p.revision.Contents = newest.Contents
		}
	}
	return nil
}

// sameMetadata takes a description or annotations that the caller did not give as no reason for a new revision.
func (r *run) sameMetadata(old, rev *record.Revision) bool {
	return old.Owner == rev.Owner && maps.Equal(old.Labels, rev.Labels) &&
		(rev.Description == "" || rev.Description == old.Description) &&
		(len(r.Annotations) == 0 || maps.Equal(rev.Annotations, old.Annotations))
}

// overlay changes base: an empty value removes its key.
func overlay(base, changes map[string]string) map[string]string {
	for k, v := range changes {
		if base == nil {
			base = map[string]string{}
		}
		if base[k] = v; v == "" {
			delete(base, k)
		}
	}
	return base
}

// report returns the public form of the plan.
func (r *run) report(p *plan) *release.Plan {
	out := &release.Plan{Operation: p.Operation, Changes: []release.Change{}, Digest: p.planDigest}
	for _, s := range p.changes() {
		out.Changes = append(out.Changes, s.Change)
	}
	for _, s := range p.hookSteps() {
		out.Hooks = append(out.Hooks, s.Change)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	out.Warnings = slices.Compact(slices.Sorted(slices.Values(p.warnings)))
	return out
}

// seal fixes the plan's digest. It covers what is wanted and the state of what will be changed, but not
// how closely the run looked, so that a dry run and the real one agree.
func (r *run) seal(p *plan) {
	sum := fmt.Appendf(nil, "%s %s %s %t\n", r.key, p.Operation, p.digest, p.mend && !p.relabel)
	if r.KeepHistory || r.Propagation != "" {
		sum = fmt.Appendf(sum, "%t %s\n", r.KeepHistory, r.Propagation)
	}
	for _, s := range slices.Concat(p.changes(), p.hookSteps()) {
		if s.Action == release.ActionUnchanged {
			continue
		}
		sum = fmt.Appendf(sum, "%s %s %s %s", s.Ref.Group, s.Ref, s.Action, s.Phase)
		if s.live != nil && s.Phase == "" {
			sum = fmt.Appendf(sum, " %s %s", s.live.UID, r.fingerprint(s.live))
		}
		if s.restart {
			sum = append(sum, " restart"...)
		}
		sum = append(sum, '\n')
	}
	p.planDigest = digest(sum)
}

func (r *run) result(p *plan) *release.Result {
	if p == nil {
		return nil
	}
	if p.planDigest == "" {
		r.seal(p)
	}
	rev := p.state.Newest()
	if p.recorded || (r.DryRun && (!p.mend || p.relabel)) {
		rev = &p.revision
	}
	res := &release.Result{Release: rev.Summary(r.key), Plan: r.report(p), Changed: p.recorded || p.purged || r.wrote.Load()}
	if !p.uninstalls() {
		res.Notes = p.notes
	}
	return res
}
