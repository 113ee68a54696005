package upgrade

import (
	"context"
	stderrors "errors"
	"slices"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// validate finds out, before anything changes, all that can be known to stand in the migration's way.
func (r *migrating) validate(ctx context.Context) error {
	if _, _, err := r.oldVersion(ctx); err != nil {
		return err
	}
	restore := opt.With(opt.Settings{}, r.restoreOptions()...)
	counting, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	c, err := r.count(counting, func(obj *unstructured.Unstructured) {
		if ref, err := kube.RefOf(obj), r.judge(obj, &restore); err != nil {
			r.result.Invalid = append(r.result.Invalid, &release.ObjectError{Ref: ref, Err: errs.Tag(release.ErrInvalid, err)})
			r.Emit(ctx, release.Event{Type: release.EventWarning, Ref: ref, Message: "it is invalid", Err: err})
		}
	})
	if err != nil {
		return err
	}
	if r.AbortOnInvalid && len(r.result.Invalid) > 0 {
		return errors.WithMessage(joinObjectErrors(r.result.Invalid), "nothing was changed, since user objects are invalid")
	}
	quiet := []backup.SaveOption{davit.WithDryRun(true), davit.WithEvents(nil), davit.WithLogger(nil)}
	if err := r.save(ctx, r.everything(c), backup.Fail, quiet...); err != nil {
		return err
	}
	// A dry run does not show that the storage takes writes, and the real save comes with the controller stopped.
	if err := r.Backup.Annotate(ctx, nil, opt.All(r.shared), davit.WithEvents(nil), davit.WithLogger(nil)); err != nil && !errors.Is(err, release.ErrNotFound) {
		return errors.WithMessage(err, "nothing was changed, since the backup cannot be stored")
	}
	return r.tryNew(ctx)
}

func (r *migrating) judge(obj *unstructured.Unstructured, restore *opt.Settings) error {
	if r.Validate != nil {
		if err := r.Validate(obj.DeepCopy()); err != nil {
			return err
		}
	}
	o := manifest.Object{Unstructured: obj.DeepCopy()}
	for _, transform := range restore.Transformers {
		if transform == nil {
			return errors.New("a transformer is nil")
		}
		if err := transform(&o); err != nil {
			return err
		}
		if o.Unstructured == nil {
			return errors.New("a transformer has left no object")
		}
	}
	if restore.Impersonate == nil {
		return nil
	}
	_, err := restore.Impersonate(o.Unstructured)
	return err
}

// tryNew has the server judge the new version while the old one is still there. What it says of immutable fields,
// of CRDs and of their resources will not hold once that has gone.
func (r *migrating) tryNew(ctx context.Context) error {
	s := r.inner("")
	s.DryRun, s.Recreate, s.Logger, s.Events = true, true, nil, nil
	res, err := r.deployNew(ctx, release.OperationInstall, manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		if _, err := r.withoutController().Render(ctx, in); err != nil {
			return nil, err
		}
		return r.src.Render(ctx, in)
	}), s)
	if failures := release.ObjectErrors(err); res != nil && len(failures) > 0 {
		var lasting []error
		for _, f := range failures {
			passing := errors.Is(f, release.ErrImmutable) || f.Ref.Group == apiserver.CRDs().Group || slices.Contains(r.Kinds, f.Ref.GroupKind())
			if !passing || errors.Is(f, release.ErrOwnership) {
				lasting = append(lasting, f)
			}
		}
		err = stderrors.Join(lasting...)
	}
	if err != nil {
		return errors.WithMessage(err, "the new version")
	}
	if r.DryRun {
		r.Approve = nil
	}
	return r.Review(ctx, res.Plan)
}

func joinObjectErrors(failures []*release.ObjectError) error {
	all := make([]error, len(failures))
	for i, f := range failures {
		all[i] = f
	}
	return stderrors.Join(all...)
}
