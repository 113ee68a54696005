package engine

import (
	"context"
	"io"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// copyRevisions returns the revisions with their contents in the release's own record.
func (x *Restoration) copyRevisions(ctx context.Context, revisions ...record.Revision) ([]record.Revision, error) {
	revisions = slices.Clone(revisions)
	copied := map[record.Chunk]*record.Revision{}
	for i := range revisions {
		rev := &revisions[i]
		if len(rev.Contents.Chunks) == 0 {
			continue
		}
		first := rev.Contents.Chunks[0]
		if twin := copied[first]; twin != nil {
			if rev.Contents = twin.Contents; rev.Digest != "" {
				rev.Digest = twin.Digest
			}
			continue
		}
		if err := x.copyContents(ctx, rev); err != nil {
			return nil, errors.WithMessagef(err, "revision %d", rev.Number)
		}
		copied[first] = rev
	}
	return revisions, nil
}

// copyContents never goes through a rendering for the contents, since that leaves out the kinds that are not
// served, as those of a CRD from elsewhere in the backup are not yet.
func (x *Restoration) copyContents(ctx context.Context, rev *record.Revision) (err error) {
	from, saved := x.saved, rev.Contents
	var rel *release.Release
	if len(x.run.NamespaceMap) > 0 {
		if rel, err = record.ReadRevision(ctx, from.Store, from.Backup, rev); err != nil {
			return err
		}
	}
	contents, moved, err := x.move(rel)
	if err != nil {
		return err
	}
	if !moved {
		rev.Contents, err = x.run.lock.Write(ctx, func(w io.Writer) error {
			_, err := io.Copy(w, from.Store.Open(ctx, from.Backup, saved))
			return err
		})
		return err
	}
	rendered, err := x.run.renderRelease(ctx, rel)
	if err != nil {
		return err
	}
	rev.Digest = rendered.digest
	if current := from.History.Current(); current != nil && slices.Equal(current.Contents.Chunks, saved.Chunks) {
		x.digests = map[kube.Ref]string{}
		for _, o := range rendered.all() {
			x.digests[o.ref] = o.digest
		}
	}
	rev.Contents, err = record.WriteContents(ctx, x.run.lock, contents)
	return err
}

// move maps a revision's objects in place, and reports whether that changed any.
func (x *Restoration) move(rel *release.Release) (c record.Contents, moved bool, err error) {
	if rel == nil {
		return c, false, nil
	}
	if c.Values, err = encodeValues(rel.Values); err != nil {
		return c, false, err
	}
	c.Notes, c.ValueTypes = rel.Notes, record.ValueTypes(rel.Values)
	add := func(o manifest.Object, stage int, hook *record.Hook) {
		moved = x.mapping.Object(o.Object) || moved
		item := record.Item{Stage: stage, File: o.Origin.File, Line: o.Origin.Line, Hook: hook}
		if at(o.Object, "metadata") == nil {
			err = errors.Wrap(release.ErrDamaged, "an object has no metadata")
		} else if err == nil {
			item.JSON, err = encode(o.Object)
		}
		c.Items = append(c.Items, item)
	}
	for i, stage := range rel.Stages {
		c.Stages = append(c.Stages, stage.Name)
		for _, o := range stage.Objects {
			add(o, i, nil)
		}
	}
	for _, h := range rel.Hooks {
		add(h.Object, 0, &record.Hook{Phases: h.Phases, Weight: h.Weight, Delete: h.Delete, SelfContained: h.SelfContained})
	}
	return c, moved, err
}
