package restore

import (
	"context"
	"io"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// mend stores again what is damaged of a history that is in place: the revisions that the backup has, and the inventory.
func (h *history) mend(ctx context.Context, damage error) error {
	damages := []error{damage}
	for i := range h.state.Revisions {
		rev := h.state.Revisions[i]
		saved := h.saved.History.Find(func(s *record.Revision) bool {
			return restores(&rev, s) || (s.Number == rev.Number && s.Started.Equal(rev.Started))
		})
		if saved == nil {
			continue
		}
		err := h.pass.env.Store.Check(ctx, h.key, rev.Contents)
		if errors.Is(err, release.ErrDamaged) {
			damages = append(damages, errors.WithMessagef(err, "revision %d of release %s", rev.Number, h.key))
			copied := *saved
			err = h.copyContents(ctx, &copied)
			h.state = h.state.Relinked(rev.Contents, copied.Contents)
		}
		if err != nil {
			return err
		}
	}
	if damages = slices.DeleteFunc(damages, func(err error) bool { return err == nil }); len(damages) == 0 {
		return nil
	}
	for _, damage := range damages {
		h.pass.Warn(ctx, "%v; it is stored again", damage)
	}
	return h.save(ctx)
}

// copyRevisions returns the revisions with their contents in the release's own record.
func (h *history) copyRevisions(ctx context.Context, revisions ...record.Revision) ([]record.Revision, error) {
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
		if err := h.copyContents(ctx, rev); err != nil {
			return nil, errors.WithMessagef(err, "revision %d", rev.Number)
		}
		copied[first] = rev
	}
	return revisions, nil
}

// copyContents maps a revision's objects if the mapping moves any, and otherwise copies its bytes.
func (h *history) copyContents(ctx context.Context, rev *record.Revision) (err error) {
	from, saved, moved := h.saved, rev.Contents, false
	var rel *release.Release
	if len(h.pass.mapping) > 0 {
		if rel, err = record.ReadRevision(ctx, from.Store, from.Backup, rev); err != nil {
			return err
		}
		for _, o := range rel.Objects() {
			moved = h.pass.mapping.object(o.Object) || moved
		}
		for _, hook := range slices.Concat(rel.Hooks, rel.Tests) {
			moved = h.pass.mapping.object(hook.Object.Object) || moved
		}
	}
	if !moved {
		rev.Contents, err = h.lock.Write(ctx, func(w io.Writer) error {
			_, err := io.Copy(w, from.Store.Open(ctx, from.Backup, saved))
			return err
		})
		return err
	}
	// A rendering leaves out the kinds that are not served, as those of a CRD from elsewhere in the backup are not yet.
	contents, err := object.Verbatim(rel)
	if err != nil {
		return err
	}
	rendered, err := object.Renderer{Key: h.key, APIs: h.pass.env.API.APIs}.RenderStored(ctx, rel)
	if err != nil {
		return err
	}
	if current := from.History.Current(); current != nil && slices.Equal(current.Contents.Chunks, saved.Chunks) {
		h.digests = map[kube.Ref]string{}
		for _, o := range rendered.All() {
			h.digests[o.Ref] = o.Digest
		}
	}
	rev.Digest = rendered.Digest
	rev.Contents, err = record.WriteContents(ctx, h.lock, contents)
	return err
}
