package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
)

func (a *app) backupImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NAME FILE",
		Short: "Store an exported archive as a backup",
		Long:  "Store the archive in FILE, or with - on the standard input, as a backup. It changes no object.",
	}
	flags := newSaveFlags(cmd)
	return a.onBackup(cmd, func(s *session, b *backup.Backup, args []string) error {
		archive, err := s.input(args[1])
		if err != nil {
			return err
		}
		return flags.save(s, func(opts ...backup.SaveOption) (*backup.Info, error) { return b.Import(s.ctx, archive, opts...) })
	})
}
