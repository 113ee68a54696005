package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit"
)

func (a *app) planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan",
		Aliases: []string{"diff"},
		Short:   "Show what an upgrade, or an install, would change",
		Long: `Show what an upgrade would change, or an install if the release is missing:

  1. Render SOURCE with the values, and compare it with the cluster.
  2. Have the server check every change.
  3. Print each field that would change, with Secrets masked, and the plan's digest.

It takes no lock and changes nothing. It takes the flags of upgrade, and that upgrade
with --plan-digest does only what was shown.`,
	}
	flags := newUpgradeFlags(cmd)
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 if there are changes")
	for _, implied := range []string{"install", "dry-run", "diff", "backup"} {
		cmd.Flags().Lookup(implied).Hidden = true
	}
	return a.onSource(cmd, func(s *session, name, location string) error {
		flags.install, flags.run.dryRun = true, true
		_, res, err := flags.upgrade(s, name, location, davit.WithDryRun(true))
		if res == nil {
			return err
		}
		show(s.out, res.Plan, func() { s.out.plan(res.Plan, err) })
		if err == nil && *exitCode && !res.Plan.Empty() {
			return ErrChanges
		}
		return err
	})
}
