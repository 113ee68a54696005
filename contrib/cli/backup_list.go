package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
)

func (a *app) backupListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List backups", Args: between(0, 0)}
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "list the backups of every namespace")
	return a.command(cmd, func(s *session, _ []string) error {
		found, err := s.listBackups(*everywhere)
		if err != nil && len(found) == 0 {
			return err
		}
		show(s.out, orEmpty(found), func() {
			table(s.out, "NAME NAMESPACE CREATED OBJECTS SIZE PARTIAL RELEASES VOLUMES DESCRIPTION", found, func(b backup.Info) []string {
				return []string{
					b.Name, b.Namespace, timestamp(b.Created), strconv.Itoa(b.Objects), size(b.Size),
					strconv.FormatBool(len(b.Missing) > 0), releasesIn(b), volumesIn(b), b.Description,
				}
			})
		})
		return err
	})
}

func (s *session) listBackups(everywhere bool) ([]backup.Info, error) {
	client, key, opts, err := s.openBackups("")
	if err != nil {
		return nil, err
	}
	if everywhere {
		key.Namespace = ""
	}
	return backup.List(s.ctx, client, key.Namespace, opts...)
}
