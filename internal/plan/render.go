package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// render produces the objects that the target wants. inventory blocks until the inventory has been read.
func (e Env) render(ctx context.Context, head *record.Head[record.Release], target Target, options opt.Planning, inventory func() (record.Inventory, error)) (*object.Rendering, error) {
	renderer, stored := object.Renderer{Key: head.Key, APIs: e.API.APIs, SkipCRDs: options.SkipCRDs, Tolerate: target.Tolerate}, target.Stored
	renderer.Coming, renderer.Supplied = e.Peers.definitions(), e.Peers.MakeKinds()
	switch uninstall := target.Operation == release.OperationUninstall; {
	case target.Rendered != nil:
		again := *target.Rendered
		e.API.Mask.LearnMarked(manifest.MergeValues(options.Values))
		return e.learn(&again, nil)
	case target.Given != nil:
		e.API.Mask.LearnMarked(target.Given.Values)
		return e.learn(renderer.RenderStored(ctx, target.Given))
	case uninstall && (stored == nil || !stored.HasHooks || !options.Hooks || options.KeepObjects):
		return &object.Rendering{}, nil
	case target.Saved != nil:
		return e.renderSaved(ctx, renderer, head, target.Saved)
	case stored != nil:
		out, err := e.renderStored(ctx, renderer, stored)
		if uninstall && errors.Is(err, release.ErrDamaged) {
			return &object.Rendering{Warnings: []string{"no uninstall hook runs: " + err.Error()}}, nil
		} else if errors.Is(err, release.ErrDamaged) {
			return nil, fmt.Errorf("%w: upgrade from its source, or restore a backup of it", err)
		}
		return out, err
	}
	in, err := e.input(ctx, head, target, options.Values, inventory)
	if err != nil {
		return nil, err
	}
	e.API.Mask.LearnMarked(manifest.MergeValues(in.Values))
	bundle, err := manifest.Render(ctx, target.Source, in)
	if errors.Is(err, manifest.ErrNoValues) && len(options.Values) == 0 { // reused values are dropped for such a source
		in.Values = nil
		bundle, err = manifest.Render(ctx, target.Source, in)
	}
	if err != nil {
		return nil, err
	}
	if len(bundle.Stages) == 0 && len(bundle.Hooks) == 0 {
		// Values may turn all of a chart off. Anything else that is empty is a mistake, and neither may prune.
		inv, err := inventory()
		if err != nil || bundle.Values == nil || slices.ContainsFunc(slices.Collect(maps.Values(inv.Entries)), func(e record.Entry) bool { return !e.Home && !e.Hook }) {
			return nil, cmp.Or(err, errs.Invalid("the source renders no object: check its path and values, or uninstall the release to remove everything"))
		}
		bundle.Warnings = append(bundle.Warnings, "the source renders no object")
	}
	if bundle.Generated == nil {
		bundle.Generated = in.Generated
	}
	bundle.Info.FromHelm, bundle.Info.KeepsGenerated = in.FromHelm, bundle.Generated != nil
	return e.learn(renderer.Render(ctx, bundle, in.Values))
}

func (e Env) renderStored(ctx context.Context, renderer object.Renderer, rev *record.Revision) (*object.Rendering, error) {
	rel, err := record.ReadRevision(ctx, e.Store, renderer.Key, rev)
	if err != nil {
		return nil, err
	}
	e.API.Mask.LearnMarked(rel.Values)
	return e.learn(renderer.RenderStored(ctx, rel))
}

// learn passes a rendering on, and has the values of its Secrets masked.
func (e Env) learn(r *object.Rendering, err error) (*object.Rendering, error) {
	if err != nil {
		return nil, err
	}
	e.hideGenerated(r.Generated)
	for _, o := range r.WithTests() {
		if object.Is(o.Ref, object.Secret) {
			e.API.Mask.Learn(o.Tree)
		}
	}
	r.Images = e.API.Mask.AllMarked(r.Images)
	return r, nil
}

func (e Env) input(ctx context.Context, head *record.Head[record.Release], target Target, values manifest.Values, inventory func() (record.Inventory, error)) (in manifest.Input, err error) {
	in = manifest.Input{
		Name: head.Key.Name, Namespace: head.Key.Namespace, Revision: nextNumber(head.State), IsUpgrade: target.Operation == release.OperationUpgrade,
		Values: values, ServerVersion: e.API.APIs.Version.GitVersion, Cluster: e.API.Cluster,
	}
	if target.MustMatch != nil {
		in.Revision = target.MustMatch.Number
	}
	for _, r := range slices.Concat(e.API.APIs.Resources, e.Peers.NewKinds(e.API.APIs)) {
		in.APIVersions = append(in.APIVersions, r.GroupVersion().String(), r.GroupVersion().String()+"/"+r.Kind)
	}
	in.APIVersions = slices.Compact(slices.Sorted(slices.Values(in.APIVersions)))
	if target.ValuesOf != nil && target.ValuesOf.HasValues {
		last, err := e.storedValues(ctx, head.Key, target.ValuesOf, inventory)
		if err != nil {
			return in, errors.Wrap(err, "reading the values to reuse (give the values again, or reset them)")
		}
		in.Values = manifest.MergeValues(last, values)
	}
	in.KeepGenerated = head.State.KeepsGenerated()
	if in.Generated, err = e.generated(ctx, head); err != nil {
		return in, err
	}
	in.FromHelm, err = e.fromHelm(ctx, head, cmp.Or(target.ValuesOf, head.State.Current()))
	return in, err
}

func (e Env) storedValues(ctx context.Context, key release.Key, rev *record.Revision, inventory func() (record.Inventory, error)) (manifest.Values, error) {
	if inv, err := inventory(); err == nil && inv.ValuesOf == rev.Number && len(inv.Values) > 0 {
		return record.DecodeValues(inv.Values, inv.ValueTypes)
	}
	rel, err := record.ReadRevision(ctx, e.Store, key, rev)
	if err != nil {
		return nil, err
	}
	return rel.Values, nil
}

// fromHelm reports whether Helm rendered rev, which may be nil, or the revision that it descends from.
func (e Env) fromHelm(ctx context.Context, head *record.Head[record.Release], rev *record.Revision) (bool, error) {
	if rev == nil {
		return false, nil
	}
	var imported int
	_, _ = fmt.Sscanf(head.State.Imported, "%d@", &imported)
	if rev.Source.FromHelm || cmp.Or(rev.RolledBackTo, rev.Number) > imported {
		return rev.Source.FromHelm, nil
	}
	// A release that was copied from other storage has been imported too.
	rel, err := record.ReadRevision(ctx, e.Store, head.Key, rev)
	if errors.Is(err, release.ErrDamaged) {
		return true, nil // the likelier origin, and damage must not stop the upgrade that mends it
	}
	return err == nil && slices.ContainsFunc(rel.Objects(), func(o manifest.Object) bool { return object.HelmRelease(o).Name != "" }), err
}
