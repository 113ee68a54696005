package engine

import (
	"context"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

// findHome looks at the release's own namespace, which is special: it may hold the records, and so must exist
// before the lock can be taken.
func (r *run) findHome(ctx context.Context, p *plan) error {
	ref := namespaceRef(r.key.Namespace)
	if s := p.steps[ref]; s != nil {
		if s.want != nil && !usable(s.live) {
			p.home = s
		}
		return nil
	}
	first := p.state.Newest() == nil
	inhabited := slices.ContainsFunc(p.wanted, func(s *step) bool { return s.Ref.Namespace == ref.Name && s.live != nil })
	if !first && (inhabited || !r.CreateNamespace || p.uninstalls()) {
		return nil
	}
	live, err := r.getMeta(ctx, ref, "")
	switch {
	case apierrors.IsForbidden(err):
		return nil // a caller with rights in one namespace only
	case err != nil:
		return errors.Wrapf(err, "reading namespace %s", ref.Name)
	case usable(live) && r.owns(live, ""): // an earlier run made it, and died or was uninstalled
		entry := record.Entry{Home: true, UID: string(live.UID)}
		if p.inventory.Entries[ref] = entry; p.uninstalls() {
			p.addDropped(r, ref, entry).live = live
		}
		return nil
	case usable(live) || p.uninstalls():
		return nil
	case !r.CreateNamespace && live != nil:
		return Invalid("namespace %s is being deleted", ref.Name)
	case !r.CreateNamespace:
		return Invalid("namespace %s does not exist: create it, or ask for it to be created", ref.Name)
	}
	o := &object{ref: ref, home: true}
	if o.resource, err = r.served(ref.GroupKind(), ""); err != nil {
		return err
	}
	if _, err := normalise(o, tree{"kind": kindNamespace, "metadata": tree{"name": ref.Name}}, r.key); err != nil {
		return err
	}
	p.home = &step{Change: release.Change{Ref: ref}, resource: o.resource, want: o, live: live}
	p.steps[ref], p.wanted = p.home, slices.Insert(p.wanted, 0, p.home)
	return nil
}

func usable(live *meta) bool { return live != nil && live.DeletionTimestamp == nil }

// deleteHome runs after an uninstall has removed the records and freed the lock.
func (r *run) deleteHome(ctx context.Context, p *plan) error {
	s := p.steps[namespaceRef(r.key.Namespace)]
	if s == nil || s.Action != release.ActionDelete {
		return nil
	}
	ctx, cancel := WithTimeout(ctx, r.Timeout)
	defer cancel()
	// Another release may have moved in since the plan was made.
	if err := r.shieldRecords(ctx, s, ""); err != nil {
		return s.fail(err)
	}
	return r.removeAll(ctx, p, []*step{s})
}
