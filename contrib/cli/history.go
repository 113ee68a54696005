package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/internal/terminal"
	"github.com/davit/davit/release"
)

// maxErrorRunes is how much of a revision's error the table shows. JSON and YAML have all of it.
const maxErrorRunes = 120

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "history", Aliases: []string{"hist"}, Short: "List a release's revisions, oldest first"}
	most := cmd.Flags().Uint("max", 0, "list only this `number` of the newest revisions")
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		history, err := client.History(s.ctx, key)
		if err != nil {
			return err
		}
		s.out.history(newestOf(history, *most))
		return nil
	})
}

// showHistory is the result of a command that has brought a history from elsewhere.
func (s *session) showHistory(client *davit.Client, key release.Key) error {
	history, err := client.History(s.ctx, key)
	if err == nil {
		s.out.history(history)
	}
	return err
}

func (p *printer) history(history []release.Summary) {
	show(p, history, func() {
		table(p, "REVISION UPDATED STATUS OPERATION SOURCE DESCRIPTION", history, func(rev release.Summary) []string {
			return []string{strconv.Itoa(rev.Revision), timestamp(updated(rev)), string(rev.Status), string(rev.Operation), sourceOf(rev), remark(rev)}
		})
	})
}

// newestOf returns the last of a history, or all if most is 0.
func newestOf[T any](history []T, most uint) []T {
	if most > 0 && most < uint(len(history)) {
		return history[uint(len(history))-most:]
	}
	return history
}

func remark(rev release.Summary) string {
	if rev.Error == "" {
		return description(rev)
	}
	return description(rev) + " (" + terminal.Shorten(oneLine(rev.Error), maxErrorRunes) + ")"
}
