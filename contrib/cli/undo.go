package cli

import (
	"strconv"
	"strings"
	"time"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
)

func (a *app) undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo KIND/NAME",
		Short: "Return a Deployment, DaemonSet or StatefulSet to an earlier rollout",
		Long: `Return one workload to an earlier pod template, as kubectl rollout undo does:

  1. Find the revision in the history that Kubernetes keeps, which --list prints.
  2. Write its template, unless someone else has changed the workload meanwhile.
  3. Delete a StatefulSet's pods that are stuck on the abandoned revision.
  4. Wait for the rollout.

For a workload of a release this is drift, which the next upgrade mends.`,
		Args: between(1, 2),
	}
	flags, set := newRunFlags(cmd).withDryRun().withWait().withMarks("workload"), cmd.Flags()
	set.Lookup("wait-for-jobs").Hidden = true
	revision := set.Int64("to-revision", rollback.Previous, "the revision's `number` (default the previous one)")
	list := set.Bool("list", false, "print the workload's revisions, and change nothing")
	return a.command(cmd, func(s *session, args []string) error {
		ctx, cancel := s.bounded()
		defer cancel()
		refs, err := s.resolve(ctx, args)
		if err != nil {
			return err
		}
		if len(refs) > 1 {
			return errors.New("undo takes one workload")
		}
		client, _, err := s.open("")
		if err != nil {
			return err
		}
		if *list {
			return s.listRollouts(client, refs[0])
		}
		res, err := rollback.New(client).Workload(s.ctx, refs[0], *revision, only[davit.Option](s.options(flags))...)
		if res != nil {
			s.out.undone(res, flags.dryRun, err)
		}
		return err
	})
}

// undone leaves the template out, since its environment may hold what is meant to be secret.
func (p *printer) undone(res *rollback.WorkloadResult, dryRun bool, err error) {
	show(p, struct {
		Ref      kube.Ref      `json:"ref"`
		Revision int64         `json:"revision"`
		Skipped  bool          `json:"skipped"`
		Changed  bool          `json:"changed"`
		Plan     *release.Plan `json:"plan"`
		problem
	}{res.Ref, res.Revision, res.Skipped, res.Changed, res.Plan, problemOf(err)}, func() {
		switch {
		case res.Skipped:
			p.line("%s already has the template of revision %d", res.Ref, res.Revision)
		case dryRun:
			p.diff(res.Plan)
		case res.Changed:
			p.line("%s rolled back to the template of revision %d", res.Ref, res.Revision)
		}
	})
}

type rollout struct {
	Revision    int64     `json:"revision"`
	Created     time.Time `json:"created"`
	Current     bool      `json:"current"`
	Images      []string  `json:"images"`
	ChangeCause string    `json:"changeCause,omitempty"`
}

func (s *session) listRollouts(client *davit.Client, ref kube.Ref) error {
	history, err := rollback.New(client).WorkloadHistory(s.ctx, ref)
	if err != nil {
		return err
	}
	rollouts := make([]rollout, len(history))
	for i, rev := range history {
		images := each(rev.Template.Spec.Containers, func(c corev1.Container) string { return c.Image })
		rollouts[i] = rollout{rev.Revision, rev.Created, rev.Current, images, rev.ChangeCause}
	}
	show(s.out, rollouts, func() {
		table(s.out, "REVISION CREATED CURRENT IMAGES CHANGE-CAUSE", rollouts, func(r rollout) []string {
			return []string{strconv.FormatInt(r.Revision, 10), timestamp(r.Created), strconv.FormatBool(r.Current), strings.Join(r.Images, ","), r.ChangeCause}
		})
	})
	return nil
}
