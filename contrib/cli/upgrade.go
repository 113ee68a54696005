package cli

import (
	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func (a *app) upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Upgrade a release, or mend what has drifted",
		Long: `Upgrade a release:

  1. Render SOURCE, with the last values if none are given, and compare it with the cluster.
     If nothing differs, wait until the release is ready and write nothing.
  2. Take the release's lock, and have the server check every change.
  3. Record the revision, and run the pre-upgrade hooks.
  4. Apply each stage in dependency order, and wait until it is ready.
  5. Run the post-upgrade hooks, delete what SOURCE no longer has, and record the outcome.

A refusal in the first two steps changes nothing. After a failure or a crash, run it again.`,
	}
	flags := newUpgradeFlags(cmd)
	return a.onSource(cmd, func(s *session, name, location string) error {
		d, upgrader, err := flags.upgrader(s, name, location)
		if err != nil {
			return err
		}
		res, err := upgrader.Upgrade(s.ctx, d.key, d.source)
		return s.report(d.key, flags.run, res, err)
	})
}

// upgradeFlags are the flags of upgrade and plan.
type upgradeFlags struct {
	deployFlags
	install, reuseValues, resetValues bool
	backup                            string
	volumes                           *volumeFlags
}

func newUpgradeFlags(cmd *cobra.Command) *upgradeFlags {
	f, set := &upgradeFlags{deployFlags: newDeployFlags(cmd)}, cmd.Flags()
	set.BoolVarP(&f.install, "install", "i", false, "install the release if it is missing")
	set.BoolVar(&f.reuseValues, "reuse-values", false, "lay the given values over the last ones")
	set.BoolVar(&f.resetValues, "reset-values", false, "drop the last values, even if none are given; wins over --reuse-values")
	set.StringVar(&f.backup, "backup", "", "save the release as the backup of this `name` before the first change")
	f.volumes = newVolumeFlags(cmd, volumesFirstUsage)
	return f
}

func (f *upgradeFlags) upgrader(s *session, name, location string) (deployment, *upgrade.Upgrader, error) {
	d, err := f.prepare(s, name, location)
	if err != nil {
		return d, nil, err
	}
	opts := append(only[upgrade.Option](d.options), upgrade.WithInstall(f.install))
	switch {
	case f.resetValues:
		opts = append(opts, upgrade.WithValuesPolicy(upgrade.Reset))
	case f.reuseValues:
		opts = append(opts, upgrade.WithValuesPolicy(upgrade.Reuse))
	default:
		if err := f.source.checkNothingLost(s, d.client, d.key, d.values); err != nil {
			return d, nil, err
		}
	}
	safeguard, err := s.backupFirst(d.client, d.key, f.backup, f.run, f.volumes)
	return d, upgrade.New(d.client, append(opts, safeguard...)...), err
}

// backupFirst returns the option for --backup, if there is a name.
func (s *session) backupFirst(client *davit.Client, key release.Key, name string, f *runFlags, volumes *volumeFlags) ([]upgrade.Option, error) {
	if name == "" && volumes.mode != volume.RestoreOnly {
		return nil, errors.New("--volumes needs --backup, which names the backup that takes the files")
	}
	if name == "" || f.dryRun {
		return nil, nil
	}
	where, err := s.backupOptions()
	if err != nil {
		return nil, err
	}
	s.warnIfExposed("backups", s.backups())
	where = append(where, volumes.data(), volumes.image())
	return []upgrade.Option{upgrade.WithBackup(backup.New(client, release.Key{Namespace: key.Namespace, Name: name}, where...))}, nil
}
