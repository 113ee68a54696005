package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
)

func (a *app) backupDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Delete a backup; one that does not exist is no failure"}
	return a.onBackup(cmd, func(s *session, b *backup.Backup, _ []string) error {
		// A backup that cannot be read may still be deleted.
		exists, err := b.Exists(s.ctx)
		deleted := exists || err != nil
		if err := b.Delete(s.ctx); err != nil {
			return err
		}
		key := b.Key()
		show(s.out, struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
			Deleted   bool   `json:"deleted"`
		}{key.Namespace, key.Name, deleted}, func() {
			if deleted {
				s.out.line("backup %q deleted", key.Name)
			} else {
				s.out.line("backup %q does not exist in namespace %s", key.Name, key.Namespace)
			}
		})
		return nil
	})
}
