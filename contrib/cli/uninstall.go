package cli

import (
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/install"
)

func (a *app) uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "uninstall",
		Aliases: []string{"delete", "del", "un"},
		Short:   "Uninstall a release",
		Long: `Uninstall a release:

  1. Take the release's lock, and run the pre-uninstall hooks.
  2. Delete its custom resources, and wait for their finalizers.
  3. Delete the other objects in reverse order, and wait until they are gone.
  4. Run the post-uninstall hooks, and remove the history.

CRDs, namespaces, volumes and claims are kept without --allow-data-loss, and objects with
a keep mark always. It ends with the command that deletes them. A release that is not
installed is no failure.`,
	}
	flags, removal := newRunFlags(cmd).forRun(), newRemovalFlags(cmd)
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		res, err := install.New(client).Uninstall(s.ctx, key, append(only[install.UninstallOption](s.options(flags)), removal()...)...)
		if purge := sibling(cmd, "purge NAME KIND/NAME...", "deletes what an earlier uninstall has kept"); purge != "" && err == nil && res.Release.Revision == 0 && s.given("allow-data-loss") {
			s.progress.Hint(purge)
		}
		return s.report(key, flags, res, err)
	})
}

// newRemovalFlags adds the flags that only an uninstall has, and returns what gives their options.
func newRemovalFlags(cmd *cobra.Command) func() []install.UninstallOption {
	set := cmd.Flags()
	keepHistory := set.Bool("keep-history", false, "keep the revisions, so that a rollback can bring the release back")
	keepObjects := set.Bool("keep-objects", false, "only forget the release: delete no object, and run no hook")
	set.Bool("ignore-not-found", true, "take a release that is not installed for uninstalled")
	set.Lookup("ignore-not-found").Hidden = true
	cascade := "background"
	addChoice(cmd, set, &cascade, "cascade", "", "`how` to delete what the objects own, such as pods", "background", "foreground", "orphan")
	return func() []install.UninstallOption {
		return []install.UninstallOption{install.WithKeepHistory(*keepHistory), install.WithKeepObjects(*keepObjects),
			install.WithPropagation(metav1.DeletionPropagation(capitalised(cascade)))}
	}
}
