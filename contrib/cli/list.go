package cli

import (
	"slices"
	"strconv"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/release"
)

func (a *app) listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List releases",
		Long:    "List the newest revision of each release in the namespace, whatever its status.",
		Args:    between(0, 0),
	}
	var q release.Query
	set := cmd.Flags()
	everywhere := set.BoolP("all-namespaces", "A", false, "list the releases of every namespace")
	set.StringVarP(&q.LabelSelector, "selector", "l", "", "only releases whose --labels match this `selector`, such as team=shop,tier!=test")
	set.StringVar(&q.Owner, "owner", "", "only releases that this `owner` holds")
	statuses := set.StringSlice("status", nil, "only releases with these `statuses`, such as failed,interrupted")
	short := set.BoolP("short", "q", false, "print the names alone")
	set.BoolP("all", "a", true, "list releases of every status")
	set.Lookup("all").Hidden = true
	return a.command(cmd, func(s *session, _ []string) error {
		known := []string{"pending", "deployed", "superseded", "failed", "interrupted", "uninstalled"}
		for _, status := range *statuses {
			if !slices.Contains(known, status) {
				return errors.Errorf("--status: %q is not a status: use %s", status, alternatives(known))
			}
			q.Statuses = append(q.Statuses, release.Status(status))
		}
		client, key, err := s.open("")
		if err != nil {
			return err
		}
		if !*everywhere {
			q.Namespace = key.Namespace
		}
		found, err := client.List(s.ctx, q)
		if err == nil || len(found) > 0 {
			s.out.releases(found, *short)
		}
		return err
	})
}

func (p *printer) releases(found []release.Summary, short bool) {
	if short {
		names := each(found, func(rev release.Summary) string { return rev.Name })
		show(p, names, func() {
			for _, name := range names {
				p.line("%s", name)
			}
		})
		return
	}
	show(p, orEmpty(found), func() {
		table(p, "NAME NAMESPACE REVISION UPDATED STATUS SOURCE APP-VERSION", found, func(rev release.Summary) []string {
			return []string{rev.Name, rev.Namespace, strconv.Itoa(rev.Revision), timestamp(updated(rev)), string(rev.Status), sourceOf(rev), rev.Source.AppVersion}
		})
	})
}
