package engine

import (
	"context"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/saved"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/release"
)

// Header returns that of a plan which is saved now, for the record of that kind and key. The cluster must have answered before.
func (e *Engine) Header(ctx context.Context, kind string, key release.Key, call opt.Call) (h saved.Header, err error) {
	s := session.New(key, "", call)
	env := e.Env(s)
	h = saved.Header{Of: kind, Namespace: key.Namespace, Name: key.Name, RecordsOutside: env.RecordsOutside, Created: record.Now()}
	err = s.Bound(ctx, func(ctx context.Context) (err error) {
		h.Cluster, err = env.Here(ctx)
		return err
	})
	return h, err
}

// CheckPlace refuses a saved plan that was made for another cluster or storage than the engine's.
func (e *Engine) CheckPlace(ctx context.Context, planned saved.Header, call opt.Call) error {
	now, err := e.Header(ctx, planned.Of, planned.Key(), call)
	if err != nil {
		return err
	}
	return planned.CheckPlace(now.Cluster, now.RecordsOutside)
}

// Plan makes a dry run of a request, and unless that fails, returns what Apply needs to carry it out.
func (e *Engine) Plan(ctx context.Context, req Request) (*saved.File, *release.Result, error) {
	var file *saved.File
	choose := req.Choose
	req.Settings.DryRun = true
	req.Choose = func(history record.Release) (plan.Target, error) {
		file = nil
		target, err := choose(history)
		target.Accept = func(p *plan.Plan) (err error) {
			file = &saved.File{Release: p.Save(saved.OptionsOf(req.Settings))}
			file.Header, err = e.Header(ctx, record.KindRelease, req.Key, req.Settings.Call)
			return err
		}
		return target, err
	}
	res, err := e.Run(ctx, req)
	if err != nil {
		return nil, res, err
	}
	if file == nil {
		return nil, res, errs.Invalid("no plan of %s can be saved until the replacement that its last run began is finished: upgrade it without one", req.Key)
	}
	return file, res, nil
}

// Apply carries out the saved plan of a release. It plans again from the saved objects, and goes on only if it finds the same.
func (e *Engine) Apply(ctx context.Context, file *saved.File, settings opt.Settings) (*release.Result, error) {
	planned := file.Release
	return e.Run(ctx, Request{Key: file.Header.Key(), Operation: release.OperationUpgrade, Settings: settings, Choose: func(history record.Release) (plan.Target, error) {
		if err := e.CheckPlace(ctx, file.Header, settings.Call); err != nil {
			return plan.Target{}, err
		}
		return plan.Target{
			Operation: planned.Operation, Saved: planned.Rendering, Accept: func(p *plan.Plan) error { return planned.CheckWrites(p.Writes()) },
		}, saved.CheckPosition(planned.After, history.Newest())
	}})
}
