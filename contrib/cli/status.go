package cli

import (
	"github.com/spf13/cobra"

	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a release and the readiness of its objects",
		Long: `Show the newest revision of a release, and the state of each of its objects now.
For one that is not ready it shows the pod, container, reason, events and last log lines.`,
	}
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		history, err := client.History(s.ctx, key)
		if err != nil {
			return err
		}
		newest := history[len(history)-1]
		objects, err := client.Status(s.ctx, key)
		show(s.out, struct {
			release.Summary
			Objects []wait.Status `json:"objects"`
		}{newest, orEmpty(objects)}, func() {
			s.out.summary(newest)
			if s.out.field("ERROR", newest.Error); len(objects) > 0 {
				s.out.raw("\n")
				s.out.statuses(objects)
			}
		})
		return err
	})
}
