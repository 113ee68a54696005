package stack

import (
	"context"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/release"
)

// findHome looks at the namespace of a new stack, which must exist before the lock can be taken. If it does not, the
// result makes it: as a release's, if one that lives there was going to.
func (p *pass) findHome(ctx context.Context) (create func(context.Context) error, err error) {
	ref := object.NamespaceRef(p.Key.Namespace)
	for _, m := range p.members() {
		if m.cluster.site == p.own.site && m.Namespace == ref.Name && m.approved != nil && m.approved.CreatesHome {
			return m.staged.CreateHome, nil
		}
	}
	var live *object.Meta
	err = p.Bound(ctx, func(ctx context.Context) (err error) {
		live, err = p.own.api.Meta(ctx, ref, "")
		return err
	})
	switch {
	case apierrors.IsForbidden(err) || object.Usable(live): // the first is a caller with rights in one namespace only
		return nil, nil
	case err != nil:
		return nil, errors.Wrapf(err, "reading namespace %s", ref.Name)
	case live != nil:
		return nil, errs.Invalid("namespace %s is being deleted", ref.Name)
	case !p.settings.CreateNamespace && p.wanted[placed{p.own.site, ref}] == nil:
		return nil, errs.Invalid("namespace %s does not exist, and the stack's record lives there: create it, or ask for it to be created", ref.Name)
	}
	p.Warn(ctx, "namespace %s is created for the stack's record", ref.Name)
	home, err := object.Home(p.Key)
	return func(ctx context.Context) error {
		absent := object.WithMetadata(home.JSON, "resourceVersion", "1")
		if _, err := p.own.api.Writing(nil).Patch(ctx, home.Resource, ref, apiserver.Apply(p.settings.FieldManager, absent, false)); !apierrors.IsConflict(err) {
			return errors.Wrapf(err, "creating namespace %s", ref.Name)
		}
		return nil
	}, err
}

// deleteHome runs after an uninstall has removed the stack's record, for the sake of which a release may have had to keep
// its namespace.
func (p *pass) deleteHome(ctx context.Context) error {
	ref := object.NamespaceRef(p.Key.Namespace)
	for _, m := range plan.Filter(p.leaving, func(m *member) bool {
		return m.Namespace == ref.Name && m.approved.Uninstalls() && m.approved.Arrivals()[ref]
	}) {
		m.settings.Call = silent(m.settings.Call)
		res, err := p.finish(ctx, m, p.stage(ctx, m, m.cluster.api, true, nil))
		if err != nil {
			return m.fail(err)
		}
		changes := m.outcome.Result.Plan.Changes
		if i := slices.IndexFunc(changes, func(c release.Change) bool { return c.Ref == ref }); i >= 0 && len(res.Plan.Changes) > 0 {
			changes[i] = res.Plan.Changes[0]
		}
	}
	return nil
}
