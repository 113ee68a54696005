package upgrade

import (
	"cmp"
	"context"
	stderrors "errors"
	"slices"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// The values of annotationMigration on the revisions between the two versions.
const (
	revisionOld = "the old version without its controller"
	revisionNew = "the new version without its controller"
)

// inner returns the settings of a run within the migration, which is approved, and resumed, as a whole.
func (r *migrating) inner(mark string) opt.Settings {
	s := r.settings
	s.Atomic, s.CleanupOnFailure, s.Restart, s.BeforeWrite, s.Approve, s.PlanDigest = false, false, false, nil, nil, ""
	s.Events, s.Test = withoutEnd(s.Events), false
	if mark != "" {
		s.Description, s.Annotations = "migration: "+mark, with(s.Annotations, map[string]string{annotationMigration: mark})
	}
	return s
}

// split returns the stages without the objects that the matches select, and those objects.
func split(stages []manifest.Stage, matches []manifest.Match) (rest []manifest.Stage, selected []manifest.Object, err error) {
	var problems []error
	found := make([]bool, len(matches))
	for _, stage := range stages {
		stage.Objects = slices.DeleteFunc(slices.Clone(stage.Objects), func(o manifest.Object) (matched bool) {
			for i, m := range matches {
				problems = append(problems, manifest.Where(m, func(*manifest.Object) error {
					found[i], matched = true, true
					return nil
				})(&o))
			}
			if matched {
				selected = append(selected, o)
			}
			return matched
		})
		rest = append(rest, stage)
	}
	if i := slices.Index(found, false); i >= 0 {
		return rest, selected, cmp.Or(stderrors.Join(problems...), errs.Invalid("%+v selects no object", matches[i]))
	}
	return rest, selected, nil
}

// oldVersion returns the revision that the migration starts from without its controller, and that controller.
func (r *migrating) oldVersion(ctx context.Context) (old *release.Release, controller []kube.Ref, err error) {
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	head, err := r.engine.Releases().Head(ctx, r.key)
	if err != nil {
		return nil, nil, err
	}
	installed := head.State.Installed()
	if installed == nil || installed.Annotations[annotationMigration] == revisionNew {
		return nil, nil, errs.Tag(release.ErrNotFound,
			errors.Errorf("the old version is not installed, and there is no backup %s to go on from", r.Backup.Key()))
	}
	whole := head.State.Find(func(rev *record.Revision) bool { return rev.Good() && rev.Annotations[annotationMigration] == "" })
	if old, err = r.engine.Get(ctx, r.key, cmp.Or(whole, installed).Number); err != nil {
		return nil, nil, err
	}
	var selected []manifest.Object
	if old.Stages, selected, err = split(old.Stages, r.OldController); err != nil && whole != nil {
		return nil, nil, errors.WithMessage(err, "the old controller")
	}
	for _, o := range selected {
		if mark := object.KeepMark(o); mark != "" {
			return nil, nil, errs.Invalid("the old controller cannot be stopped: %s is marked with %s", kube.RefOf(o.Unstructured), mark)
		}
		controller = append(controller, kube.RefOf(o.Unstructured))
	}
	return old, controller, nil
}

// stopOld makes a revision without the old controller, so that a rollback starts it again.
func (r *migrating) stopOld(ctx context.Context) error {
	old, controller, err := r.oldVersion(ctx)
	if err != nil || len(controller) == 0 {
		return err
	}
	s := r.inner(revisionOld)
	// In the foreground, a workload is gone only when its pods are.
	s.Wait, s.Hooks, s.SkipCRDs, s.AllowDataLoss, s.Values, s.Propagation = false, false, false, false, old.Values, string(metav1.DeletePropagationForeground)
	src := manifest.SourceFunc(func(_ context.Context, in manifest.Input) (*manifest.Bundle, error) {
		return &manifest.Bundle{Info: old.Source, Stages: old.Stages, Hooks: old.Hooks, Tests: old.Tests, Notes: old.Notes, Values: manifest.MergeValues(in.Values)}, nil
	})
	if _, err = r.engine.Run(ctx, engine.Request{Key: r.key, Operation: release.OperationUpgrade, Settings: s, Choose: func(record.Release) (plan.Target, error) {
		return plan.Target{Operation: release.OperationUpgrade, Source: src}, nil
	}}); err == nil {
		err = r.awaitGone(ctx, controller)
	}
	return errors.WithMessage(err, "stopping the old controller")
}

func (r *migrating) awaitGone(ctx context.Context, refs []kube.Ref) error {
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	return r.Waiter(ctx, r.engine.API.Cluster).Gone(ctx, wait.Ref(refs...))
}

// removeOld allows the uninstall no loss of data and runs none of its hooks, which are there to clean up after the
// users. The only CRDs that go are those whose objects have been saved and unlinked.
func (r *migrating) removeOld(ctx context.Context) error {
	// Users may have gone on working since the call before died. By then the old API may be half gone.
	if r.result.From == MigrationUnlinked {
		if err := r.detach(ctx); err != nil && !errors.Is(err, errAPIGone) {
			return err
		}
	}
	s := r.inner("")
	s.Wait, s.Hooks, s.KeepHistory, s.AllowDataLoss, s.SkipCRDs, s.Labels = true, false, true, false, false, nil
	s.Description = "migration: the old version is removed"
	if _, err := r.engine.Run(ctx, engine.Request{Key: r.key, Operation: release.OperationUninstall, Settings: s, Choose: func(history record.Release) (plan.Target, error) {
		return plan.Target{Operation: release.OperationUninstall, Stored: history.Current()}, nil
	}}); err != nil {
		return err
	}
	// The uninstall took its time, and the old API has been open all along.
	if err := r.detach(ctx); err != nil && !errors.Is(err, errAPIGone) {
		return err
	}
	return r.deleteCRDs(ctx)
}

func (r *migrating) deleteCRDs(ctx context.Context) error {
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	apis, err := r.engine.API.Cluster.Discover(ctx)
	if err != nil {
		return err
	}
	var deleted []kube.Ref
	for _, kind := range r.Kinds {
		resource, err := apis.Find(kind, "")
		if err != nil { // it has gone, or went with its server
			continue
		}
		ref := object.CRDRef(resource)
		crd, err := r.api.GetMeta(ctx, apiserver.CRDs(), ref)
		switch {
		case crd == nil:
		case !r.identity().HasLabels(crd):
			r.warn(ctx, "%s stays, with the old objects, since it is not the release's", ref)
		case object.KeepMark(crd) != "":
			r.warn(ctx, "%s stays, with the old objects, since it is marked with %s", ref, object.KeepMark(crd))
		default:
			deleted = append(deleted, ref)
			_, err = r.api.Delete(ctx, apiserver.CRDs(), ref, *metav1.NewPreconditionDeleteOptions(string(crd.UID)))
		}
		if err != nil {
			return &release.ObjectError{Ref: ref, Err: err}
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	return r.awaitGone(ctx, deleted)
}

func (r *migrating) identity() object.Identity {
	return object.Identity{Key: r.key, Manager: r.settings.FieldManager}
}

func (r *migrating) withoutController() manifest.Source {
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		b, err := manifest.Render(ctx, r.src, in)
		if err != nil {
			return nil, err
		}
		rest := *b
		rest.Stages, _, err = split(b.Stages, r.NewController)
		return &rest, errors.WithMessage(err, "the new controller")
	})
}

// deployNew reuses values as an upgrade would, across the uninstall.
func (r *migrating) deployNew(ctx context.Context, operation release.Operation, src manifest.Source, s opt.Settings) (*release.Result, error) {
	return r.engine.Run(ctx, engine.Request{Key: r.key, Operation: operation, Settings: s, Choose: func(history record.Release) (plan.Target, error) {
		target := plan.Target{Operation: operation, Source: src}
		if policy := ValuesPolicy(s.ValuesPolicy); policy == Reuse || (policy == ReuseIfEmpty && s.Values == nil) {
			target.ValuesOf = history.LastGood()
		}
		return target, nil
	}})
}

func (r *migrating) installNew(ctx context.Context) error {
	s := r.inner(revisionNew)
	s.Wait = true
	_, err := r.deployNew(ctx, release.OperationInstall, r.withoutController(), s)
	return err
}

// startNew runs no hook, since those of the install have run.
func (r *migrating) startNew(ctx context.Context) error {
	s := r.inner("")
	// A description makes it a revision of its own even if there is no controller to add.
	s.Hooks, s.Test, s.Description = false, r.settings.Test, cmp.Or(s.Description, "migration: done")
	_, err := r.deployNew(ctx, release.OperationUpgrade, r.src, s)
	return err
}
