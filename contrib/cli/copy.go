package cli

import (
	"github.com/pkg/errors"
	"github.com/spf13/cobra"
)

func (a *app) copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy",
		Short: "Copy a release's records to another storage",
		Long: `Copy a release's records to another storage:

  1. Read every revision from --storage, with --key-file if it is encrypted.
  2. Write them to --to-storage, encrypted with --to-key-file if that is given.
  3. Print the history as it now is there.

No object is changed, and the original stays. Once everyone uses the new storage, remove
the old records with uninstall --keep-objects.`,
	}
	to := place{flag: "--to-storage", keyFlag: "--to-key-file"}
	cmd.Flags().StringVar(&to.location, "to-storage", "", "`where` to copy to, in the forms of --storage")
	cmd.Flags().StringArrayVar(&to.keyFiles, "to-key-file", nil, "encrypt the copy with the first key in this `file`")
	return a.onRelease(cmd, func(s *session, name string) error {
		switch from := s.records(); {
		case to.location == "":
			return errors.New("--to-storage must say where to copy to")
		case to.location == from.location, to.inSecrets() && from.inSecrets() && (from.location != "" || s.storage == nil):
			return errors.New("--to-storage is the storage that the release is in")
		}
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		driver, err := s.openStorage(to)
		if err != nil {
			return err
		}
		target, err := s.newClient(driver)
		if err != nil {
			return err
		}
		s.warnIfExposed("records", to)
		if err := client.CopyTo(s.ctx, key, target); err != nil {
			return err
		}
		return s.showHistory(target, key)
	})
}
