package cli

import "github.com/spf13/cobra"

func (a *app) driftCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drift",
		Short: "Show how the cluster differs from a release",
		Long: `Compare the cluster with the deployed revision, and print what would bring it back:
which field of which object differs, and who set it. An upgrade mends it.

It takes no lock and changes nothing. It exits with 2 if there is drift.`,
	}
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		plan, err := client.Drift(s.ctx, key)
		if plan == nil {
			return err
		}
		show(s.out, plan, func() {
			if s.out.diff(plan); err == nil && plan.Empty() {
				s.out.line("no drift")
			}
		})
		if err == nil && !plan.Empty() {
			return ErrChanges
		}
		return err
	})
}
