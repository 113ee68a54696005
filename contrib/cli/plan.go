package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/planfile"
	"github.com/davit/davit/release"
)

func (a *app) planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "plan",
		Aliases: []string{"diff"},
		Short:   "Show what an upgrade, or an install, would change",
		Long: `Show what an upgrade would change, or an install if the release is missing:

  1. Render SOURCE with the values, and compare it with the cluster.
  2. Have the server check every change.
  3. Print what loses data, is deleted or restarts, a count by kind and action, each change
     with Secrets masked, and the plan's digest. Long diffs are cut, unless --diff is given.

It takes no lock and changes nothing. It takes the flags of upgrade. With --out it saves the
plan for apply, and an upgrade with --plan-digest also does only what was shown.`,
	}
	flags, out := newUpgradeFlags(cmd), newOutFlags(cmd)
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 if there are changes")
	for _, implied := range []string{"install", "dry-run", "backup", "volumes", "helper-image"} {
		cmd.Flags().Lookup(implied).Hidden = true
	}
	return a.onSource(cmd, func(s *session, name, location string) error {
		flags.install, flags.run.dryRun = true, true
		if err := out.check(s); err != nil {
			return err
		}
		d, upgrader, err := flags.upgrader(s, name, location)
		if err != nil {
			return err
		}
		var res *release.Result
		if out.path == "" {
			res, err = upgrader.Upgrade(s.ctx, d.key, d.source, davit.WithDryRun(true))
		} else {
			var saved *planfile.Plan
			if saved, res, err = upgrader.Plan(s.ctx, d.key, d.source); err == nil {
				err = out.save(s, saved)
			}
		}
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
