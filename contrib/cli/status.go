package cli

import (
	"slices"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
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
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 2 unless the newest revision is deployed and every object is ready")
	newRunFlags(cmd).withReadiness(new(true))
	return a.onRelease(cmd, func(s *session, name string) error {
		client, key, err := s.open(name, davit.WithWait(true, readiness(cmd)...))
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
		if err != nil || !*exitCode {
			return err
		}
		return checkHealthy(s, client, newest, objects)
	})
}

// checkHealthy returns ErrChanges unless a run that waited for the release would succeed as things are.
func checkHealthy(s *session, client *davit.Client, newest release.Summary, objects []wait.Status) error {
	if newest.Status != release.StatusDeployed {
		return errors.WithMessagef(ErrChanges, "revision %d is %s", newest.Revision, newest.Status)
	}
	unready := slices.DeleteFunc(slices.Clone(objects), func(o wait.Status) bool { return o.State == wait.Ready })
	if len(unready) == 0 {
		return nil
	}
	rel, err := client.Get(s.ctx, newest.Key(), newest.Revision)
	if err != nil {
		return err
	}
	wanted := map[kube.Ref]manifest.Object{}
	for _, obj := range rel.Objects() {
		wanted[kube.RefOf(obj.Unstructured)] = obj
	}
	for _, o := range unready {
		if obj, known := wanted[o.Ref]; !known || !excused(obj, o.State) {
			return errors.WithMessagef(ErrChanges, "%s is %s", o.Ref, o.State)
		}
	}
	return nil
}

// excused reports whether an object's manifest allows a state other than ready.
func excused(obj manifest.Object, state wait.State) bool {
	if state == wait.Absent {
		_, expires, _ := unstructured.NestedInt64(obj.Object, "spec", "ttlSecondsAfterFinished")
		return expires && obj.GetKind() == "Job"
	}
	return state != wait.Terminating && obj.GetAnnotations()[manifest.AnnotationWait] == "skip"
}
