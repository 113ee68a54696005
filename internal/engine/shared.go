package engine

import (
	"context"
	"strings"

	"github.com/pkg/errors"
	"go.yaml.in/yaml/v2"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// Approve holds a plan against the digest that the caller has reviewed, and then asks the caller's function.
// plan is called only if there is one to ask.
func Approve(ctx context.Context, s *opt.Settings, digest string, plan func() *release.Plan) error {
	if s.PlanDigest != "" && s.PlanDigest != digest {
		return errors.Wrapf(release.ErrPlanChanged, "its digest is %s, not %s", digest, s.PlanDigest)
	}
	if s.Approve == nil {
		return nil
	}
	return errors.WithMessage(s.Approve(ctx, plan()), "the plan was not approved")
}

// AsYAML returns a value as a plan's diff shows it.
func AsYAML(value any) string {
	if value == nil {
		return ""
	}
	out, err := yaml.Marshal(value)
	if err != nil {
		return "(" + err.Error() + ")"
	}
	return strings.TrimSuffix(string(out), "\n")
}

// RebuildInventory returns the inventory that a run goes by if the release's own is damaged.
func (e *Engine) RebuildInventory(ctx context.Context, head *record.Head[record.Release]) (record.Inventory, error) {
	r, err := e.newRun(Request{Key: head.Key, Settings: e.Defaults()})
	if err == nil {
		err = r.discover(ctx)
	}
	if err != nil {
		return record.Inventory{}, err
	}
	return r.rebuildInventory(ctx, head.State)
}
