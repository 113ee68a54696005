package cli

import (
	stderrors "errors"
	"io"
	"os"
	"path/filepath"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/contrib/internal/terminal"
)

func (a *app) backupExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export NAME FILE",
		Short: "Write a backup to a tar.gz of plain YAML",
		Long: `Write a backup to FILE, or with - to the standard output, as a tar.gz of plain YAML that
kubectl can read, and a tar of each volume.
Secrets in it are not encrypted, so only you may read FILE.`,
	}
	return a.onBackup(cmd, func(s *session, b *backup.Backup, args []string) error {
		if args[1] == stream {
			if _, ok := terminal.Descriptor(s.out.w); ok {
				return errors.New("the archive is not for a terminal: name a file, or redirect the output")
			}
			return b.Export(s.ctx, s.out)
		}
		info, err := b.Info(s.ctx)
		if err != nil {
			return err
		}
		if err := writeWhole(args[1], func(w io.Writer) error { return b.Export(s.ctx, w) }); err != nil {
			return err
		}
		s.out.backup(info, "exported to "+args[1])
		return nil
	})
}

// writeWhole makes a private file of what write writes. A failure leaves an earlier file of that name as it was.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() { // a pipe, a device or a link, which a rename would replace
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return errors.WithStack(err)
		}
		return stderrors.Join(write(f), f.Close())
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return errors.Wrapf(err, "writing %s", path)
	}
	defer func() { _ = os.Remove(f.Name()) }()
	if err := stderrors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return errors.WithStack(os.Rename(f.Name(), path))
}
