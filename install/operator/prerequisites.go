package operator

import (
	"cmp"
	"context"
	"time"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/session"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// Prerequisites must run before the operator is installed, as Tiller had to for early versions of Kyma.
type Prerequisites struct {
	// Source is nil if someone else installs them, and they are only awaited.
	Source manifest.Source
	// LabelSelector, such as "name=tiller", chooses the pods that must be ready. There must be at least one.
	LabelSelector string
	// Namespace is that of the pods, by default the release's.
	Namespace string
	// Timeout bounds the install and the wait together. The default is that of davit.WithTimeout.
	Timeout time.Duration
}

// Require installs or upgrades the prerequisites as the release key, and waits for their pods even if waiting is
// off. They are a release of their own because they are often shared, and outlive the product.
// The result is nil if there is no source.
func (o *Operator) Require(ctx context.Context, key release.Key, pre Prerequisites, opts ...davit.DeployOption) (*release.Result, error) {
	s := opt.With(o.settings, opts...)
	s.Timeout = cmp.Or(pre.Timeout, s.Timeout)
	selector, err := labels.Parse(pre.LabelSelector)
	if err != nil || selector.Empty() {
		return nil, errs.Invalid("the prerequisites' selector is %q: give the labels of their pods, such as name=tiller", pre.LabelSelector)
	}
	if err := cmp.Or(record.CheckKey(record.KindRelease, key), s.Check()); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(s.Timeout)
	var result *release.Result
	if pre.Source != nil {
		// The engine keeps its own time, so that an atomic run can still roll back when that is up.
		if result, err = o.deploy(ctx, key, pre.Source, s); err != nil {
			return result, err
		}
	}
	if s.DryRun {
		return result, nil
	}
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errs.New(context.DeadlineExceeded, "timed out after %s", s.Timeout))
	defer cancel()
	pods := wait.Selector(schema.GroupKind{Kind: "Pod"}, cmp.Or(pre.Namespace, key.Namespace), selector)
	err = session.New(key, release.OperationInstall, s.Call).Waiter(ctx, o.engine.API.Cluster).Ready(ctx, pods)
	return result, errors.WithMessagef(err, "prerequisites %s", key)
}

func (o *Operator) deploy(ctx context.Context, key release.Key, src manifest.Source, s opt.Settings) (*release.Result, error) {
	return o.engine.Run(ctx, engine.Request{
		Key: key, Operation: release.OperationInstall, Settings: s,
		Choose: func(history record.Release) (plan.Target, error) {
			target := plan.Target{Operation: release.OperationInstall, Source: src}
			if history.Installed() != nil {
				target.Operation = release.OperationUpgrade
			}
			if s.Values == nil {
				target.ValuesOf = history.Current()
			}
			return target, nil
		},
	})
}
