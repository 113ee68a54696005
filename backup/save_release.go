package backup

import (
	"context"
	"encoding/json"
	stderrors "errors"
	"fmt"
	"io"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// copyRelease stores a release's records, without taking its lock, and returns its inventory.
func (s *saving) copyRelease(ctx context.Context, key release.Key) (inv record.Inventory, err error) {
	var saved savedRelease
	var copied record.Release
	var damage error
	var lost []error
	err = s.engine.Releases().View(ctx, key, func(head *record.Head[record.Release]) (err error) {
		if copied = head.State; copied.Newest() == nil {
			return errs.NoRelease(key)
		}
		var inventory record.Blob
		if inv, inventory, damage, err = s.copyInventory(ctx, head); err != nil {
			return err
		}
		if saved, lost, err = s.copyParts(ctx, head, inventory); err != nil {
			return err
		}
		return stderrors.Join(append(lost, damage)...) // which has the head looked at again
	})
	if err != nil && !errors.Is(err, release.ErrDamaged) {
		return inv, err
	}
	if damage != nil {
		s.warn("the inventory of release %s is damaged, so one rebuilt from its revisions is saved", key)
	}
	if len(lost) > 0 {
		s.lose(key, stderrors.Join(lost...))
	} else if err != nil && saved.Revision == 0 { // its head is damaged
		s.miss("release "+key.String(), err)
	}
	switch {
	case saved.Revision == 0:
		return inv, nil
	case copied.Current() == nil:
		s.warn("release %s is uninstalled, so only its history is saved", key)
	case copied.Newest().Is(release.StatusPending):
		s.warn("release %s was in the middle of a run: revision %d will be restored as interrupted", key, saved.Revision)
	}
	s.heads[key], s.next.Releases = copied, append(s.next.Releases, saved)
	return inv, nil
}

// lose notes revisions that are damaged.
func (s *saving) lose(key release.Key, damage error) {
	if s.AllowDamaged {
		s.next.Missing = append(s.next.Missing, fmt.Sprintf("release %s cannot be read: %v", key, damage))
		return
	}
	s.miss("release "+key.String(), damage)
}

// copyInventory rebuilds an inventory that is damaged, as an upgrade would, and returns that damage too.
func (s *saving) copyInventory(ctx context.Context, head *record.Head[record.Release]) (inv record.Inventory, blob record.Blob, damage, err error) {
	env := s.engine.Env(s.Session)
	env.API.APIs = s.apis
	inv, damage, err = env.ReadInventory(ctx, head)
	if err == nil {
		blob, err = s.blob(ctx, inv.Encode)
	}
	return inv, blob, damage, err
}

// copyParts leaves out the revisions that are damaged, and returns them as lost.
func (s *saving) copyParts(ctx context.Context, head *record.Head[record.Release], inventory record.Blob) (saved savedRelease, lost []error, err error) {
	parts := make([]record.Blob, partContents)
	parts[partInventory] = inventory
	h, partOf := history{Manager: head.State.Manager, Contents: map[int]int{}}, map[record.Chunk]int{}
	for _, rev := range head.State.Revisions {
		if chunks := rev.Contents.Chunks; len(chunks) > 0 {
			if partOf[chunks[0]] == 0 {
				blob, err := s.copy(ctx, s.engine.Releases().Open(ctx, head.Key, rev.Contents))
				if errors.Is(err, release.ErrDamaged) {
					lost = append(lost, errors.WithMessagef(err, "revision %d", rev.Number))
					continue
				} else if err != nil {
					return saved, nil, err
				}
				partOf[chunks[0]], parts = len(parts), append(parts, blob)
			}
			h.Contents[rev.Number] = partOf[chunks[0]]
		}
		rev.Contents = record.Blob{}
		h.Revisions, saved.Revision = append(h.Revisions, rev), rev.Number
	}
	parts[partHistory], err = s.blob(ctx, func(out io.Writer) error { return json.NewEncoder(out).Encode(h) })
	saved.KeepsGenerated = head.State.KeepsGenerated()
	saved.Namespace, saved.Name, saved.Parts = head.Key.Namespace, head.Key.Name, parts
	return saved, lost, err
}
