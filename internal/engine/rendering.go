package engine

import (
	"cmp"
	"context"
	"encoding/json"
	stderrors "errors"
	"fmt"
	"slices"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// maxImages bounds the images that a summary lists, since it lives in the head.
const maxImages = 500

// rendering is a bundle whose objects have been given their identity and normalised.
type rendering struct {
	objects []*object
	hooks   []*object
	crds    map[schema.GroupKind]*crd

	stages     []string
	notes      string
	info       manifest.Info
	images     []string
	values     json.RawMessage
	valueTypes string
	warnings   []string
	digest     string
}

// pending is an object on its way from a bundle into a rendering.
type pending struct {
	*object
	source   tree
	warnings []string
}

// newRendering normalises a bundle. A stored one may name versions and kinds that are no longer served.
func (r *run) newRendering(ctx context.Context, b *manifest.Bundle, values manifest.Values, stored bool) (*rendering, error) {
	encoded, err := encodeValues(values)
	if err != nil {
		return nil, err
	}
	images := b.Images()
	out := &rendering{
		notes: b.Notes, info: b.Info, images: images[:min(len(images), maxImages)], values: encoded, valueTypes: record.ValueTypes(values),
		warnings: slices.Clone(b.Warnings), crds: map[schema.GroupKind]*crd{},
	}
	all := r.gather(b, out)
	all, err = r.resolveAll(all, out, stored)
	err = stderrors.Join(err, Each(ctx, r.Engine, all, func(p *pending) (err error) {
		p.warnings, err = normalise(p.object, p.source, r.key)
		p.source = nil
		return p.fail(err)
	}))
	if err != nil {
		return nil, err
	}
	for _, p := range all {
		if is(p.ref, kindSecret) {
			r.Mask.Learn(p.tree)
		}
		for _, w := range p.warnings {
			out.warnings = append(out.warnings, fmt.Sprintf("%s: %s", p.ref, w))
		}
		if p.hook != nil {
			out.hooks = append(out.hooks, p.object)
		} else {
			out.objects = append(out.objects, p.object)
		}
	}
	return out, out.finish()
}

func (r *run) gather(b *manifest.Bundle, out *rendering) (all []*pending) {
	add := func(m manifest.Object, stage int, hook *record.Hook) {
		o := &object{ref: kube.RefOf(m.Unstructured), origin: m.Origin, stage: stage, hook: hook}
		o.resource.GroupVersionResource = m.GroupVersionKind().GroupVersion().WithResource("")
		if is(o.ref, kindCRD) {
			if r.SkipCRDs {
				return
			}
			def := readCRD(m.Object)
			def.object = o
			out.crds[def.kind] = def
		}
		all = append(all, &pending{object: o, source: m.Object})
	}
	for i, stage := range b.Stages {
		out.stages = append(out.stages, stage.Name)
		for _, m := range stage.Objects {
			add(m, i, nil)
		}
	}
	for _, h := range b.Hooks {
		add(h.Object, 0, &record.Hook{Phases: h.Phases, Weight: h.Weight, Delete: h.Delete, SelfContained: h.SelfContained})
	}
	return all
}

// resolveAll gives each object its resource and its true namespace, and returns those that have one.
func (r *run) resolveAll(all []*pending, out *rendering, stored bool) ([]*pending, error) {
	var resolved []*pending
	var problems []error
	for _, p := range all {
		err := r.resolve(p.object, out, stored)
		if err != nil && !stored && mayBeSupplied(p.object, all, err) {
			p.resource.Namespaced, p.unserved, err = true, "its kind is not served yet, but an earlier step may supply it", nil
		}
		if err == nil && !p.resource.Namespaced {
			p.ref.Namespace = ""
		} else if err == nil {
			p.ref.Namespace = cmp.Or(p.ref.Namespace, r.key.Namespace)
		}
		switch {
		case err == nil:
			resolved = append(resolved, p)
		case errors.Is(err, kube.ErrNotServed) && stored:
			out.warnings = append(out.warnings, fmt.Sprintf("%s is left out: the cluster no longer serves its kind", p.ref))
		case errors.Is(err, kube.ErrNotServed):
			problems = append(problems, p.fail(Tag(release.ErrInvalid, err)))
		default:
			problems = append(problems, p.fail(err))
		}
	}
	return resolved, stderrors.Join(problems...)
}

func (r *run) resolve(o *object, out *rendering, stored bool) error {
	gk, version := o.ref.GroupKind(), o.resource.Version
	found, err := r.apis.Find(gk, version)
	if stored && errors.Is(err, kube.ErrNotServed) {
		if found, err = r.apis.Find(gk, ""); err == nil {
			out.warnings = append(out.warnings, fmt.Sprintf("%s is applied as %s: the cluster no longer serves %s", o.ref, found.GroupVersion(), version))
		}
	}
	if def := out.crds[gk]; err != nil && def != nil && slices.Contains(def.served, version) {
		found, err, o.unserved = def.resource(version), nil, "its CRD arrives in this run"
	}
	if err == nil {
		o.resource = found
	}
	return err
}

// mayBeSupplied reports whether something that runs earlier, such as an operator, could make o's kind served.
func mayBeSupplied(o *object, all []*pending, err error) bool {
	return !builtin.Group(o.ref.Group) && slices.ContainsFunc(all, func(p *pending) bool {
		if is(p.ref, kindAPIService) {
			return text(p.source, "spec", "group") == o.ref.Group
		}
		active := TierOf(p.ref) == TierWorkloads || TierOf(p.ref) == TierCustom
		earlier := p.hook == nil && (p.stage < o.stage || (o.hook != nil && !runsBefore(o.hook))) || p.hook != nil && runsBefore(p.hook)
		return active && earlier && p.ref.Group != o.ref.Group && errors.Is(err, kube.ErrNotServed)
	})
}

func runsBefore(h *record.Hook) bool {
	return slices.Contains(h.Phases, manifest.PreInstall) || slices.Contains(h.Phases, manifest.PreUpgrade)
}

// finish does what needs all objects at once.
func (r *rendering) finish() error {
	var problems []error
	wanted := make(map[kube.Ref]*object, len(r.objects))
	for _, o := range r.objects {
		if twin := wanted[o.ref]; twin != nil { // they differed only in a namespace that the kind does not have
			problems = append(problems, o.fail(Invalid("defined twice, first at %s: remove or rename one", twin.origin)))
		}
		wanted[o.ref] = o
	}
	size := len(r.values) + len(r.notes)
	for _, o := range r.all() {
		if o.restartOnConfig {
			problems = append(problems, o.fail(stampConfig(o, wanted)))
		}
		problems = append(problems, o.fail(checkLostPorts(o, r.objects)))
		const itemOverhead = 256
		size += len(o.json) + len(o.origin.File) + itemOverhead
	}
	if size > record.MaxContents {
		problems = append(problems, Invalid("the release is %d MiB as JSON, over the limit of %d MiB: split it", size>>20, record.MaxContents>>20))
	}
	slices.SortStableFunc(r.objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(TierOf(a.ref), TierOf(b.ref)), a.ref.Compare(b.ref))
	})
	// Where a source was read from, and under what name, is no part of what it renders.
	sum := fmt.Appendf(nil, "%q %q %q %s\n", r.info.Version, r.info.AppVersion, r.notes, r.values)
	for _, o := range r.all() {
		sum = fmt.Appendf(sum, "%d %s %v\n", o.stage, o.digest, o.hook)
	}
	r.digest = digest(sum)
	return stderrors.Join(problems...)
}

func (r *rendering) all() []*object { return slices.Concat(r.objects, r.hooks) }

func (r *rendering) contents() record.Contents {
	c := record.Contents{Values: r.values, ValueTypes: r.valueTypes, Notes: r.notes, Stages: r.stages}
	for _, o := range r.all() {
		c.Items = append(c.Items, record.Item{Stage: o.stage, File: o.origin.File, Line: o.origin.Line, Hook: o.hook, JSON: o.json})
	}
	return c
}
