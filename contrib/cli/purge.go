package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge " + a.nameUsage() + " KIND/[NAMESPACE/]NAME...",
		Short: "Delete objects that an uninstall has kept, with their data",
		Long: `Delete objects that the uninstall of a release has kept, with their data and despite any keep mark.
An uninstall ends with this command, which needs no history.

It refuses while the release is installed. It still keeps an object that is not the release's,
and a namespace or CRD that another release needs or that holds another kept object.`,
		Args: cobra.MinimumNArgs(a.namesNeeded() + 1),
	}
	flags := newRunFlags(cmd).withDryRun().withWait().withReview()
	return a.command(cmd, func(s *session, args []string) error {
		name := a.release
		if !strings.Contains(args[0], "/") || name == "" {
			name, args = args[0], args[1:]
		}
		client, key, err := s.open(name)
		if err != nil {
			return err
		}
		refs, err := s.leftovers(args)
		if err != nil {
			return err
		}
		res, err := install.New(client).Purge(s.ctx, key, refs, only[install.UninstallOption](s.options(flags))...)
		if res == nil {
			return err
		}
		show(s.out, outcome{Plan: res.Plan, Changed: res.Changed, problem: problemOf(err)}, func() {
			if flags.dryRun {
				s.out.plan(res.Plan, err)
			} else if err == nil {
				s.out.field("CHANGES", res.Plan.String())
				s.out.kept(res.Plan.Changes)
			}
		})
		return err
	})
}

// leftovers reads objects as purgeLine writes them. A kind that is written in full may have gone with its CRD.
func (s *session) leftovers(args []string) (refs []kube.Ref, _ error) {
	ctx, cancel := s.bounded()
	defer cancel()
	for _, arg := range args {
		parts := strings.Split(arg, "/")
		if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
			return nil, errors.Errorf("%q names no object: write KIND/NAME or KIND/NAMESPACE/NAME, as in pvc/data", arg)
		}
		ref, err := s.lookup(ctx, parts[0])
		if kind, group, _ := strings.Cut(parts[0], "."); errors.Is(err, kube.ErrNotServed) && group != "" && kind != strings.ToLower(kind) {
			s.progress.Warn(arg + " is passed over, since the cluster does not serve its kind")
			ref, err = kube.Ref{Group: group, Kind: kind}, nil
		}
		if err != nil {
			return nil, err
		}
		if ref.Name = parts[len(parts)-1]; len(parts) == 3 {
			ref.Namespace = parts[1]
		}
		refs = append(refs, ref)
	}
	return refs, nil
}

// purgeLine returns the command that deletes what an uninstall has left, or "".
func (s *session) purgeLine(key release.Key, leftovers []release.Change) string {
	if len(leftovers) == 0 {
		return ""
	}
	words := []string{key.Name}
	for _, c := range leftovers {
		c.Ref.Kind = c.Ref.GroupKind().String()
		words = append(words, c.Ref.String())
	}
	words = append(words, "--namespace", key.Namespace)
	for _, flag := range [][2]string{{"kubeconfig", s.flags.kubeconfig}, {"context", s.flags.context}} {
		if flag[1] != "" {
			words = append(words, "--"+flag[0], flag[1])
		}
	}
	remark := ""
	switch p := s.records(); {
	case strings.Contains(p.location, "://") && !strings.HasPrefix(p.location, "file://"): // it may hold a password
		remark = "# add the same --storage and --key-file"
	case p.location != "":
		words = append(words, p.flag, p.location)
		fallthrough
	default:
		for _, path := range p.keyFiles {
			words = append(words, p.keyFlag, path)
		}
	}
	return strings.TrimSpace(sibling(s.cmd, "purge "+strings.Join(each(words, shellWord), " "), remark))
}

// shellWord returns text as a POSIX shell has to be given it.
func shellWord(text string) string {
	if regexp.MustCompile(`^[\w./:@,+-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// kept lists what a run has left alone, each object once.
func (p *printer) kept(changes []release.Change) {
	listed := map[kube.Ref]bool{}
	for _, c := range changes {
		if c.Action == release.ActionKeep && !listed[c.Ref] {
			listed[c.Ref] = true
			p.field("KEPT", c.Ref.String()+" ("+c.Reason+")")
		}
	}
}
