package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func (a *app) installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install a release",
		Long: `Install a release:

  1. Render SOURCE with the values, and compare it with the cluster.
  2. Take the release's lock, and have the server check every object.
  3. Record the revision, and run the pre-install hooks.
  4. Apply each stage in dependency order, and wait until it is ready.
  5. Run the post-install hooks, and record the outcome.

A refusal in the first two steps changes nothing. After a failure or a crash, run it again.`,
	}
	flags := newDeployFlags(cmd)
	return a.onSource(cmd, func(s *session, name, location string) error {
		d, err := flags.prepare(s, name, location)
		if err != nil {
			return err
		}
		res, err := install.New(d.client).Install(s.ctx, d.key, d.source, only[install.Option](d.options)...)
		return s.report(d.key, flags.run, res, err)
	})
}

// deployFlags are the flags of install, which upgrade and plan have too.
type deployFlags struct {
	run    *runFlags
	source *sourceFlags
}

func newDeployFlags(cmd *cobra.Command) deployFlags {
	return deployFlags{run: newRunFlags(cmd).forDeploy(), source: newSourceFlags(cmd)}
}

// deployment is what an install or an upgrade is called with.
type deployment struct {
	client  *davit.Client
	key     release.Key
	source  manifest.Source
	values  manifest.Values
	options []davit.DeployOption
}

func (f deployFlags) prepare(s *session, name, location string) (d deployment, err error) {
	if d.source, d.values, err = f.source.load(s, location); err != nil {
		return d, err
	}
	if d.options = s.options(f.run); d.values != nil {
		d.options = append(d.options, davit.WithValues(d.values))
	}
	d.client, d.key, err = s.openToChange(name, f.run)
	if err == nil && !f.run.dryRun {
		f.source.warnIfStoredPlain(s)
	}
	return d, err
}
