package upgrade

import (
	"context"
	"fmt"
	"maps"

	"github.com/pkg/errors"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// The annotations by which an upgrade knows its own backup.
const (
	annotationRelease  = "davit.dev/before-upgrade"
	annotationRevision = "davit.dev/installed-revision"
)

// WithBackup saves the release into b under the release's lock, before the upgrade's first write. If that fails,
// nothing is changed. A first install, and an upgrade with nothing to change, save nothing.
//
// Each upgrade replaces the backup of the one before, except after a failed attempt: the backup from before that
// attempt stays. Any other backup of that name is dealt with as b's backup.WithExisting says. Nil turns this off.
func WithBackup(b *backup.Backup) Option {
	return opt.ForUpgrade{Func: func(s *opt.Settings) {
		if s.BeforeWrite = nil; b != nil {
			releases := record.Store[record.Release]{Driver: s.Storage, Kind: record.KindRelease}
			s.BeforeWrite = func(ctx context.Context, key release.Key) error {
				return errors.WithMessage(saveBefore(ctx, b, releases, key), "nothing was changed, since the backup failed")
			}
		}
	}}
}

func saveBefore(ctx context.Context, b *backup.Backup, releases record.Store[record.Release], key release.Key) error {
	head, err := releases.Head(ctx, key)
	if err != nil {
		return err
	}
	marks := map[string]string{annotationRelease: key.String(), annotationRevision: "none"}
	if installed := head.State.Installed(); installed != nil {
		marks[annotationRevision] = fmt.Sprint(installed.Number, "@", installed.Started.UnixMilli())
	}
	options := []backup.SaveOption{davit.WithDryRun(false), opt.All(func(s *opt.Settings) { s.Annotations = with(s.Annotations, marks) })}
	switch old, err := b.Info(ctx); {
	case errors.Is(err, release.ErrNotFound):
	case err != nil:
		return err
	case old.Annotations[annotationRelease] != key.String():
	case old.Annotations[annotationRevision] == marks[annotationRevision] && !head.State.Newest().Good():
		return nil
	default:
		options = append(options, backup.WithExisting(backup.Replace))
	}
	_, err = b.Save(ctx, backup.Release(key), options...)
	return err
}

// with returns a copy of base with more in it.
func with(base, more map[string]string) map[string]string {
	out := map[string]string{}
	maps.Copy(out, base)
	maps.Copy(out, more)
	return out
}
