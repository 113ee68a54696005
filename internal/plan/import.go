package plan

import (
	"context"
	stderrors "errors"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Import plans the taking over of a history, in ascending order, that was made elsewhere. The plan's records are
// those to store, and its steps the live objects to label. It hands each revision's contents to store as it goes,
// so as not to hold them all.
//
// Of an uninstalled release, what Helm kept gets the labels and stays out of the inventory, like any kept object, so
// that an install can take it back.
func Import(ctx context.Context, env Env, history []*release.Release, manager string, store func(record.Contents) (record.Blob, error)) (*Plan, error) {
	p := &Plan{Rules: Rules{Identity: object.Identity{Key: history[0].Key(), Manager: manager}}, Rendering: &object.Rendering{}}
	// These may be live: the objects of the last good revision, and of the attempts since.
	steps := map[kube.Ref]Step{}
	for _, rel := range history {
		rendered, err := env.renderForeign(ctx, rel)
		if err != nil {
			return nil, errors.WithMessagef(err, "revision %d", rel.Revision)
		}
		rev := record.RevisionOf(rel.Summary)
		if rev.Is(release.StatusPending) {
			rev.Status = string(release.StatusInterrupted)
		}
		rev.Images, rev.Digest, rev.HasValues, rev.HasHooks = rendered.Images, rendered.Digest, len(rendered.Values) > 0, len(rendered.Hooks) > 0
		rev.Secrets = rendered.Secrets()
		if rev.Contents, err = store(rendered.Stored()); err != nil {
			return nil, err
		}
		if p.State = p.State.With(rev); rev.Good() || rev.Is(release.StatusUninstalled) {
			clear(steps)
		}
		if rev.Is(release.StatusUninstalled) && rel != history[len(history)-1] {
			continue
		}
		for _, o := range slices.Concat(rendered.UsableTests(), rendered.Hooks, rendered.Objects) {
			s := Step{Change: release.Change{Ref: o.Ref}, Resource: o.Resource, Want: o, Entry: o.Entry()}
			// Only a good revision says what was applied. Not of CRDs: Helm leaves those as it first made them.
			if rev.Good() && o.Hook == nil && !s.Is(object.CRD) {
				s.Entry.Digest = o.Digest
			}
			steps[o.Ref] = s
		}
	}
	return p, p.takeOver(ctx, env.API, steps)
}

// renderForeign checks a revision that did not come from this client's own storage.
func (e Env) renderForeign(ctx context.Context, rel *release.Release) (*object.Rendering, error) {
	bundle, err := manifest.Render(ctx, manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
		return &manifest.Bundle{Stages: rel.Stages, Hooks: rel.Hooks, Tests: rel.Tests}, nil
	}), manifest.Input{Name: rel.Name, Namespace: rel.Namespace})
	if err != nil {
		return nil, err
	}
	checked := *rel
	if checked.Stages, checked.Hooks = bundle.Stages, bundle.Hooks; len(bundle.Tests) > 0 {
		checked.Tests = bundle.Tests
	}
	return e.learn(object.Renderer{Key: rel.Key(), APIs: e.API.APIs}.RenderStored(ctx, &checked))
}

func (p *Plan) takeOver(ctx context.Context, api apiserver.Client, steps map[kube.Ref]Step) error {
	live, need := api.Observe(), apiserver.Sought{}
	for ref, s := range steps {
		need[ref] = s.Version()
	}
	refusals := []error{live.Settle(ctx, need)}
	uninstalled := p.State.Newest().Is(release.StatusUninstalled)
	p.Inventory.Entries = map[kube.Ref]record.Entry{}
	for ref, s := range steps {
		if s.Live = live.Objects[ref]; s.Live != nil {
			_, taken := p.Rival(s.Live)
			helm, ours := object.HelmRelease(s.Live), p.Ours(&s)
			switch others := taken || (helm.Name != "" && helm != p.Key); {
			case ours:
			case uninstalled && (taken || helm != p.Key), others && (s.Is(object.CRD) || s.Want.Hook != nil): // Helm does not mind who has these
				continue
			case others:
				refusals = append(refusals, s.Fail(errs.New(release.ErrOwnership, "it %s", p.Holder(s.Live))))
			}
			if s.Entry.UID = string(s.Live.UID); !ours || fields.Applied(s.Live.ManagedFields, p.Manager) == nil {
				p.Wanted = append(p.Wanted, s)
			}
		}
		if !uninstalled {
			p.Inventory.Entries[ref] = s.Entry
		}
	}
	return stderrors.Join(refusals...)
}
