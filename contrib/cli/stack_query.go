package cli

import (
	"strconv"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/release"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/wait"
)

func (a *app) stackStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show a stack and the readiness of its releases"}
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 unless the stack and each release are deployed, and every object is ready")
	newRunFlags(cmd).withReadiness(new(true))
	return a.onStack(cmd, func(s *session, o openedStack, _ []string) error {
		status, err := o.Status(s.ctx, o.key)
		if status == nil {
			return err
		}
		show(s.out, status, func() { s.out.stackStatus(status) })
		if err != nil || !*exitCode {
			return err
		}
		if rev := status.Stack; rev.Status != release.StatusDeployed {
			return errors.WithMessagef(ErrChanges, "revision %d is %s", rev.Revision, rev.Status)
		}
		for _, r := range status.Releases {
			client, err := o.client(r.Cluster)
			if err == nil {
				err = checkHealthy(s, client, r.Release, r.Objects)
			}
			if err != nil {
				return errors.WithMessagef(err, "release %s", r.ID)
			}
		}
		return nil
	})
}

func (p *printer) stackStatus(status *stack.Status) {
	p.stackSummary(status.Stack)
	p.field("ERROR", status.Stack.Error)
	p.raw("\n")
	var unready []wait.Status
	table(p, "RELEASE REVISION STATUS SOURCE READY", status.Releases, func(r stack.ReleaseStatus) []string {
		if r.Release.Revision == 0 {
			return []string{r.String(), "", "not found", "", ""}
		}
		ready := 0
		for _, o := range r.Objects {
			if o.State == wait.Ready {
				ready++
			} else {
				unready = append(unready, o)
			}
		}
		return []string{r.String(), strconv.Itoa(r.Release.Revision), string(r.Release.Status), sourceOf(r.Release), strconv.Itoa(ready) + "/" + strconv.Itoa(len(r.Objects))}
	})
	if len(unready) > 0 {
		p.raw("\n")
		p.statuses(unready)
	}
}

func (a *app) stackHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history", Aliases: []string{"hist"}, Short: "List a stack's revisions, oldest first"}
	most := cmd.Flags().Uint("max", 0, "list only this `number` of the newest revisions")
	return a.onStack(cmd, func(s *session, o openedStack, _ []string) error {
		history, err := o.History(s.ctx, o.key)
		if err != nil {
			return err
		}
		history = newestOf(history, *most)
		show(s.out, history, func() {
			table(s.out, "REVISION UPDATED STATUS OPERATION ENVIRONMENT RELEASES DESCRIPTION", history, func(rev stack.Revision) []string {
				return []string{strconv.Itoa(rev.Revision), timestamp(updated(rev.Summary)), string(rev.Status), string(rev.Operation), rev.Environment,
					strconv.Itoa(len(rev.Releases)), remark(rev.Summary)}
			})
		})
		return nil
	})
}

func (a *app) stackDriftCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drift",
		Short: "Show how the clusters differ from a stack's releases",
		Long: `Compare each release of a stack with its deployed revision, and print what would bring it back.
An apply mends it.

It takes no lock and changes nothing. It exits with 2 if there is drift.`,
	}
	return a.onStack(cmd, func(s *session, o openedStack, _ []string) error {
		plan, err := o.Drift(s.ctx, o.key)
		if plan == nil {
			return err
		}
		show(s.out, plan, func() {
			s.out.full = true
			if s.out.stackDiff(plan); err == nil && plan.Empty() {
				s.out.line("no drift")
			}
		})
		if err == nil && !plan.Empty() {
			return ErrChanges
		}
		return err
	})
}
