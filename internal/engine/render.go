package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// render produces the objects that the target wants. inventory blocks until the inventory has been read.
func (r *run) render(ctx context.Context, p *plan, inventory func() (record.Inventory, error)) (*rendering, error) {
	switch {
	case p.Operation == release.OperationUninstall:
		return r.renderForUninstall(ctx, p.Stored)
	case p.Stored != nil:
		return r.renderStored(ctx, p.Stored)
	}
	values := r.Values
	if p.ValuesOf != nil && p.ValuesOf.HasValues {
		last, err := r.storedValues(ctx, p.ValuesOf, inventory)
		if err != nil {
			return nil, errors.Wrap(err, "reading the values to reuse (give the values again, or reset them)")
		}
		values = manifest.MergeValues(last, values)
	}
	in := manifest.Input{
		Name: r.key.Name, Namespace: r.key.Namespace, Revision: p.number, IsUpgrade: p.Operation == release.OperationUpgrade,
		Values: values, ServerVersion: r.apis.Version.GitVersion, APIVersions: apiVersions(r.apis), Cluster: r.cluster,
	}
	if p.MustMatch != nil {
		in.Revision = p.MustMatch.Number
	}
	var err error
	if in.FromHelm, err = r.fromHelm(ctx, p.state, cmp.Or(p.ValuesOf, p.state.Current())); err != nil {
		return nil, err
	}
	bundle, err := manifest.Render(ctx, p.Source, in)
	if errors.Is(err, manifest.ErrNoValues) && len(r.Values) == 0 { // reused values are dropped for such a source
		in.Values = nil
		bundle, err = manifest.Render(ctx, p.Source, in)
	}
	if err != nil {
		return nil, err
	}
	if len(bundle.Stages) == 0 && len(bundle.Hooks) == 0 {
		return nil, Invalid("the source renders no object: check its path and values, or uninstall the release to remove everything")
	}
	bundle.Info.FromHelm = in.FromHelm
	return r.newRendering(ctx, bundle, in.Values, false)
}

// fromHelm reports whether Helm rendered rev, which may be nil, or the revision that it descends from.
func (r *run) fromHelm(ctx context.Context, state record.Release, rev *record.Revision) (bool, error) {
	if rev == nil {
		return false, nil
	}
	var imported int
	_, _ = fmt.Sscanf(state.Imported, "%d@", &imported)
	if rev.Source.FromHelm || cmp.Or(rev.RolledBackTo, rev.Number) > imported {
		return rev.Source.FromHelm, nil
	}
	// A release that was copied from other storage has been imported too.
	rel, err := record.ReadRevision(ctx, r.Releases(), r.key, rev)
	if errors.Is(err, release.ErrDamaged) {
		return true, nil // the likelier origin, and damage must not stop the upgrade that mends it
	}
	return err == nil && slices.ContainsFunc(rel.Objects(), func(o manifest.Object) bool { return o.GetAnnotations()[helmNameAnnotation] != "" }), err
}

func encodeValues(values manifest.Values) (json.RawMessage, error) {
	if len(values) == 0 {
		return nil, nil
	}
	encoded, err := json.Marshal(values)
	if err != nil {
		return nil, Invalid("the values cannot be stored as JSON: %v", err)
	}
	return encoded, nil
}

func (r *run) storedValues(ctx context.Context, rev *record.Revision, inventory func() (record.Inventory, error)) (manifest.Values, error) {
	if inv, err := inventory(); err == nil && inv.ValuesOf == rev.Number && len(inv.Values) > 0 {
		return record.DecodeValues(inv.Values, inv.ValueTypes)
	}
	rel, err := record.ReadRevision(ctx, r.Releases(), r.key, rev)
	if err != nil {
		return nil, err
	}
	return rel.Values, nil
}

func (r *run) renderStored(ctx context.Context, rev *record.Revision) (*rendering, error) {
	rel, err := record.ReadRevision(ctx, r.Releases(), r.key, rev)
	if err != nil {
		return nil, err
	}
	return r.renderRelease(ctx, rel)
}

func (r *run) renderRelease(ctx context.Context, rel *release.Release) (*rendering, error) {
	return r.newRendering(ctx, &manifest.Bundle{Info: rel.Source, Stages: rel.Stages, Hooks: rel.Hooks, Notes: rel.Notes}, rel.Values, true)
}

// renderForUninstall reads the stored revision only for the sake of its hooks, and damage does not stop it.
func (r *run) renderForUninstall(ctx context.Context, rev *record.Revision) (*rendering, error) {
	if rev == nil || !rev.HasHooks || !r.Hooks || r.KeepObjects {
		return &rendering{}, nil
	}
	out, err := r.renderStored(ctx, rev)
	if errors.Is(err, release.ErrDamaged) {
		return &rendering{warnings: []string{"no uninstall hook runs: " + err.Error()}}, nil
	}
	return out, err
}

func apiVersions(apis *kube.APIs) []string {
	var all []string
	for _, r := range apis.Resources {
		gv := r.GroupVersion().String()
		all = append(all, gv, gv+"/"+r.Kind)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
