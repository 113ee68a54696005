package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
)

func (a *app) backupVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify NAME", Short: "Read a whole backup, and check every checksum, object, revision and file"}
	return a.onBackup(cmd, func(s *session, b *backup.Backup, _ []string) error {
		info, err := b.Verify(s.ctx)
		if err == nil {
			s.out.backup(info, "verified")
		}
		return err
	})
}
