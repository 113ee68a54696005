package cli

import (
	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
)

func (a *app) backupCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Save a namespace, releases, or objects by kind and label",
		Long: `Save objects, and with --volumes the files in their claims:

  1. Select the namespace with its releases, or else all that the flags name: each --release
     with its history, and the objects that match both --kinds and --selector.
  2. Read them at one point in time, and write them to --backup-storage.
  3. With --volumes, copy the files of each selected claim through a helper pod: while they are
     in use, between the hooks that a pod's Velero annotations name, or with --volumes=stopped
     while the claims' workloads are scaled to zero. --timeout must allow for that.
  4. Make the new backup the one of that name. Until then an old one stays whole.`,
	}
	flags, set := newSaveFlags(cmd), cmd.Flags()
	var q backup.Query
	releases := set.StringSlice("release", nil, "save these `releases` of the namespace")
	_ = cmd.RegisterFlagCompletionFunc("release", a.suggest(releaseNames))
	set.StringSliceVar(&q.Kinds, "kinds", nil, "save the objects of these `kinds`, such as deploy,cm")
	set.StringVarP(&q.LabelSelector, "selector", "l", "", "save the objects that match this `selector`")
	everywhere := set.BoolP("all-namespaces", "A", false, "look for --kinds and --selector in every namespace")
	partial := set.Bool("allow-partial", false, "save the rest if something cannot be read")
	volumes := newVolumeFlags(cmd, "save the files in claims too")
	return a.onBackup(cmd, func(s *session, b *backup.Backup, _ []string) error {
		var selection backup.Selection
		namespace := b.Key().Namespace
		for _, name := range *releases {
			selection.Releases = append(selection.Releases, release.Key{Namespace: namespace, Name: name})
		}
		if !*everywhere {
			q.Namespace = namespace
		}
		switch {
		case len(q.Kinds) > 0 || q.LabelSelector != "":
			selection.Queries = []backup.Query{q}
		case *everywhere:
			return errors.New("--all-namespaces needs --kinds or --selector")
		case len(*releases) == 0:
			selection.Namespaces = []string{namespace}
		}
		return flags.save(s, func(opts ...backup.SaveOption) (*backup.Info, error) {
			return b.Save(s.ctx, selection, append(opts, backup.WithAllowPartial(*partial), volumes.data(), volumes.image())...)
		})
	})
}
