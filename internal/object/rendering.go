package object

import (
	"cmp"
	"context"
	"encoding/json"
	stderrors "errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// maxImages bounds the images that a summary lists, since it lives in the head.
const maxImages = 500

// Rendering is a bundle whose objects have been given their identity and normalised.
type Rendering struct {
	// Contents has the values, the notes and the stages' names. Stored adds the objects.
	record.Contents
	// Objects are in the order of applying.
	Objects, Hooks []*Object
	// Tests are no part of the digest, and nil if the revision was stored without them.
	Tests    []Test
	CRDs     map[schema.GroupKind]*Definition
	Info     manifest.Info
	Images   []string
	Warnings []string
	Digest   string

	byRef map[kube.Ref]*Object
}

// Renderer makes the renderings of one release, for what one cluster serves.
type Renderer struct {
	Key      release.Key
	APIs     *kube.APIs
	SkipCRDs bool
	// Coming are the CRDs that earlier releases bring, and Supplied says that those may make others when they run.
	Coming   map[schema.GroupKind]*Definition
	Supplied bool
	// Tolerate, if set, gets the failures of single objects, which are then left out.
	Tolerate func(error)
}

// pending is an object on its way from a bundle into a rendering.
type pending struct {
	*Object
	source   tree
	warnings []string
}

// Render normalises what a source has rendered from these values.
func (r Renderer) Render(ctx context.Context, b *manifest.Bundle, values manifest.Values) (*Rendering, error) {
	return r.render(ctx, b, values, false)
}

// RenderStored normalises a revision, which may name versions and kinds that are no longer served.
func (r Renderer) RenderStored(ctx context.Context, rel *release.Release) (*Rendering, error) {
	out, err := r.render(ctx, &manifest.Bundle{Info: rel.Source, Stages: rel.Stages, Hooks: rel.Hooks, Tests: rel.Tests, Notes: rel.Notes, Generated: rel.Generated}, rel.Values, true)
	if out != nil && rel.Tests == nil {
		out.Tests = nil
	}
	return out, err
}

func (r Renderer) render(ctx context.Context, b *manifest.Bundle, values manifest.Values, stored bool) (*Rendering, error) {
	out, all, err := gather(b, values, r.SkipCRDs)
	if err != nil {
		return nil, err
	}
	if out.Tests, err = r.renderTests(b.Tests, all, out, stored); err != nil {
		return nil, err
	}
	all, err = r.resolveAll(all, out, stored)
	err = stderrors.Join(err, parallel.Each(ctx, runtime.GOMAXPROCS(0), all, func(p *pending) (err error) {
		p.warnings, err = normalise(p.Object, p.source, r.Key)
		p.source = nil
		return p.Fail(err)
	}))
	if err != nil && r.Tolerate != nil && ctx.Err() == nil {
		r.Tolerate(err)
		all = without(all, release.ObjectErrors(err))
	} else if err != nil {
		return nil, err
	}
	for _, p := range all {
		for _, w := range p.warnings {
			out.Warnings = append(out.Warnings, fmt.Sprintf("%s: %s", p.Ref, w))
		}
		if p.Hook != nil {
			out.Hooks = append(out.Hooks, p.Object)
		} else {
			out.Objects = append(out.Objects, p.Object)
		}
	}
	return out, out.finish()
}

func without(all []*pending, failures []*release.ObjectError) []*pending {
	failed := Set{}
	for _, f := range failures {
		failed[f.Ref] = true
	}
	return slices.DeleteFunc(all, func(p *pending) bool { return failed[p.Ref] })
}

func gather(b *manifest.Bundle, values manifest.Values, skipCRDs bool) (out *Rendering, all []*pending, err error) {
	images := b.Images()
	out = &Rendering{Info: b.Info, Images: images[:min(len(images), maxImages)], Warnings: slices.Clone(b.Warnings), CRDs: map[schema.GroupKind]*Definition{}}
	out.Generated = b.Generated
	if out.Notes, out.ValueTypes = b.Notes, record.ValueTypes(values); len(values) > 0 {
		if out.Values, err = json.Marshal(values); err != nil {
			return nil, nil, errs.Invalid("the values cannot be stored as JSON: %v", err)
		}
	}
	add := func(m manifest.Object, stage int, hook *record.Hook) {
		o := unresolved(m, stage, hook)
		if Is(o.Ref, CRD) {
			if skipCRDs {
				return
			}
			def := Define(m.Object)
			o.Shared = m.Shared && hook == nil
			def.Ref, def.Schemas = kube.Ref{Group: o.Ref.Group, Kind: CRD, Name: o.Ref.Name}, sync.OnceValue(func() map[string]tree { return Schemas(o.Tree()) })
			out.CRDs[def.Kind] = def
		}
		all = append(all, &pending{Object: o, source: m.Object})
	}
	for i, stage := range b.Stages {
		out.Stages = append(out.Stages, stage.Name)
		for _, m := range stage.Objects {
			add(m, i, nil)
		}
	}
	for _, h := range b.Hooks {
		add(h.Object, 0, settingsOf(h))
	}
	return out, all, nil
}

func unresolved(m manifest.Object, stage int, hook *record.Hook) *Object {
	o := &Object{Ref: kube.RefOf(m.Unstructured), Origin: m.Origin, Stage: stage, Hook: hook}
	o.Resource.GroupVersionResource = m.GroupVersionKind().GroupVersion().WithResource("")
	return o
}

func settingsOf(h manifest.Hook) *record.Hook {
	return &record.Hook{Phases: h.Phases, Weight: h.Weight, Delete: h.Delete, SelfContained: h.SelfContained}
}

// Verbatim returns a revision's contents with its objects as they are, whatever the cluster serves.
func Verbatim(rel *release.Release) (record.Contents, error) {
	out, all, err := gather(&manifest.Bundle{Stages: rel.Stages, Hooks: rel.Hooks, Notes: rel.Notes, Generated: rel.Generated}, rel.Values, false)
	if err != nil {
		return record.Contents{}, err
	}
	for _, p := range all {
		if fields.Map(p.source, "metadata") == nil {
			return record.Contents{}, errors.Wrap(release.ErrDamaged, "an object has no metadata")
		}
		out.Objects, err = append(out.Objects, p.Object), cmp.Or(err, p.set(p.source))
	}
	if rel.Tests != nil {
		out.Tests = []Test{}
	}
	for _, p := range testsOf(rel.Tests) {
		out.Tests, err = append(out.Tests, Test{Object: p.Object}), cmp.Or(err, p.keepAsItIs())
	}
	return out.Stored(), err
}

// finish does what needs all objects at once.
func (r *Rendering) finish() error {
	var problems []error
	r.byRef = make(map[kube.Ref]*Object, len(r.Objects))
	for _, o := range r.Objects {
		if twin := r.byRef[o.Ref]; twin != nil { // they differed only in a namespace that the kind does not have
			problems = append(problems, o.Fail(errs.Invalid("defined twice, first at %s: remove or rename one", twin.Origin)))
		}
		r.byRef[o.Ref] = o
	}
	size := len(r.Values) + len(r.Notes)
	for _, g := range r.Generated {
		size += len(g.Use) + len(strings.Join(g.Parts, ""))
	}
	for _, t := range r.Tests {
		size += len(t.JSON)
	}
	for _, o := range r.All() {
		if o.restartOnConfig {
			problems = append(problems, o.Fail(stampConfig(o, r.byRef)))
		}
		problems = append(problems, o.Fail(checkLostPorts(o, r.Objects)))
		const itemOverhead = 256
		size += len(o.JSON) + len(o.Origin.File) + itemOverhead
	}
	if size > record.MaxContents {
		problems = append(problems, errs.Invalid("the release is %d MiB as JSON, over the limit of %d MiB: split it", size>>20, record.MaxContents>>20))
	}
	slices.SortStableFunc(r.Objects, func(a, b *Object) int {
		return cmp.Or(cmp.Compare(a.Stage, b.Stage), cmp.Compare(TierOf(a.Ref), TierOf(b.Ref)), a.Ref.Compare(b.Ref))
	})
	r.Digest = r.digest()
	return stderrors.Join(problems...)
}

// digest is stored, and another one for the same rendering would rerun the hooks of every release. Where a source was
// read from, and under what name, is no part of it.
func (r *Rendering) digest() string {
	sum := fmt.Appendf(nil, "%q %q %q %s\n", r.Info.Version, r.Info.AppVersion, r.Notes, r.Values)
	for _, o := range r.Objects {
		sum = fmt.Appendf(sum, "%d %s <nil>\n", o.Stage, o.Digest)
	}
	for _, o := range r.Hooks {
		sum = fmt.Appendf(sum, "%d %s &{%s %d %s %t}\n", o.Stage, o.Digest, o.Hook.Phases, o.Hook.Weight, o.Hook.Delete, o.Hook.SelfContained)
	}
	return Digest(sum)
}

// All returns the objects and then the hooks.
func (r *Rendering) All() []*Object { return slices.Concat(r.Objects, r.Hooks) }

// Stored returns the rendering as a revision holds it.
func (r *Rendering) Stored() record.Contents {
	c := r.Contents
	c.Tests = r.StoredTests()
	for _, o := range r.All() {
		c.Items = append(c.Items, record.Item{Stage: o.Stage, File: o.Origin.File, Line: o.Origin.Line, Hook: o.Hook, Shared: o.Shared, JSON: o.JSON})
	}
	return c
}
