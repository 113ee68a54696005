package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
)

func (a *app) backupRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore NAME",
		Short: "Bring back the objects, releases and volumes of a backup",
		Long: `Bring back the objects, releases and volumes of a backup:

  1. Check the whole backup. Damage or a wrong key changes nothing.
  2. Create missing namespaces, and write the objects in dependency order. Claims whose files
     were saved are filled before their workloads start.
  3. Link objects to their owners again, and bring back each release's history.
  4. Print what became of each object.

An object that exists and differs is left alone without --overwrite. A volume that holds data
is replaced only with --allow-data-loss too, with its workloads stopped. It can be repeated.`,
	}
	flags, set := newRunFlags(cmd).withDryRun().withWait(), cmd.Flags()
	bind(flags, set.Bool, "overwrite-owner", false, davit.WithOverwriteOwner, "with --overwrite, also take objects that another release now holds")
	bind(flags, set.String, "plan-digest", "", davit.WithPlanDigest, "change nothing unless the plan has this `digest`, from --dry-run")
	bind(flags, set.StringSlice, "allow-data-loss", nil, allowDataLoss, "with --overwrite, also replace the files in volumes that hold data; any `kinds` must include PersistentVolumeClaim")
	set.Lookup("allow-data-loss").NoOptDefVal = "true"
	image := addHelperImage(cmd)
	classes := set.StringToString("map-storage-class", nil, "give the claims of one storage class another, as `OLD=NEW`")
	overwrite := set.Bool("overwrite", false, "replace objects that exist and differ")
	status := set.Bool("restore-status", false, "restore the status of custom resources too")
	exitCode := set.Bool("exit-code", false, "exit with 2 if an object or a release differs and was left alone")
	namespaces := set.StringToString("map-namespace", nil, "restore what was in one namespace into another, as `OLD=NEW`")
	return a.onBackup(cmd, func(s *session, b *backup.Backup, _ []string) error {
		opts := append(only[backup.RestoreOption](flags.given()), volume.WithHelperImage(*image))
		if len(*classes) > 0 {
			opts = append(opts, backup.WithStorageClassMap(*classes))
		}
		report, err := b.Restore(s.ctx, append(opts,
			backup.WithOverwrite(*overwrite), backup.WithStatus(*status), backup.WithNamespaceMap(*namespaces))...)
		if report == nil {
			return err
		}
		show(s.out, struct {
			*backup.Report
			problem
		}{report, problemOf(err)}, func() { s.out.restored(report, flags.dryRun) })
		if len(report.Releases) > 0 && !flags.dryRun {
			s.warnIfExposed("records", s.records())
		}
		if report.Count(backup.Differs) == 0 && !slices.ContainsFunc(report.Releases, func(r backup.ReleaseResult) bool { return r.Outcome == backup.Differs }) {
			return err
		}
		if !*overwrite {
			s.progress.Hint("--overwrite replaces what differs")
		}
		if slices.ContainsFunc(report.Objects, func(o backup.ObjectResult) bool {
			return o.Outcome == backup.Differs && strings.Contains(o.Reason, "its volume")
		}) {
			s.progress.Hint(replaceDataHint)
		}
		if err == nil && *exitCode {
			return errors.WithMessage(ErrChanges, "what differs from the backup is left alone")
		}
		return err
	})
}

func (p *printer) restored(report *backup.Report, dryRun bool) {
	table(p, "OBJECT OUTCOME REASON", report.Objects, func(o backup.ObjectResult) []string {
		return []string{o.Ref.String(), string(o.Outcome), o.Reason}
	})
	p.raw("\n")
	for _, r := range report.Releases {
		p.field("RELEASE", strings.TrimSuffix(fmt.Sprintf("%s/%s %s, at revision %d: %s", r.Namespace, r.Name, r.Outcome, r.Revision, r.Reason), ": "))
	}
	var counts []string
	for _, outcome := range []backup.Outcome{backup.Created, backup.Updated, backup.Unchanged, backup.Differs, backup.Skipped, backup.Failed} {
		if n := report.Count(outcome); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", outcome))
		}
	}
	if p.field("OBJECTS", strings.Join(counts, ", ")); dryRun {
		p.field("DIGEST", report.Digest)
		p.line("This was a dry run: nothing was changed.")
	}
}
