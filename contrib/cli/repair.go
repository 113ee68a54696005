package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit"
)

func (a *app) repairCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Rebuild a release's damaged records",
		Long: `Rebuild a release's damaged records:

  1. If the head is lost or garbled, rebuild the history from the stored chunks.
  2. If the inventory is, rebuild it from the revisions and the objects with the release's labels.
  3. Print what could not be brought back.

No object is changed or deleted, and sound records are left as they are.`,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only print what it would do")
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		repair, err := client.Repair(s.ctx, key, davit.WithDryRun(*dryRun))
		if err != nil {
			return err
		}
		show(s.out, repair, func() {
			rebuilt := "REBUILT"
			if *dryRun {
				rebuilt = "WOULD REBUILD"
			}
			s.out.summary(repair.Release)
			for _, what := range repair.Rebuilt {
				s.out.field(rebuilt, what)
			}
			for _, what := range repair.Lost {
				s.out.field("LOST", what)
			}
			if len(repair.Rebuilt) == 0 {
				s.out.line("the head and the inventory are sound")
			}
		})
		return nil
	})
}
