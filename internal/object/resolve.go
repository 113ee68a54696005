package object

import (
	"cmp"
	stderrors "errors"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// resolveAll gives each object its resource and its true namespace, and returns those that have one.
func (r Renderer) resolveAll(all []*pending, out *Rendering, stored bool) (resolved []*pending, _ error) {
	var problems []error
	for _, p := range all {
		err := r.resolve(p.Object, out, stored)
		if err != nil && !stored && (mayBeSupplied(p.Object, all, err) || (r.Supplied && Custom(p.Ref) && errors.Is(err, kube.ErrNotServed))) {
			p.Resource.Namespaced, p.Unserved, err = true, "its kind is not served yet, but an earlier step may supply it", nil
		}
		switch {
		case err == nil:
			if p.Ref.Namespace = cmp.Or(p.Ref.Namespace, r.Key.Namespace); !p.Resource.Namespaced {
				p.Ref.Namespace = ""
			}
			resolved = append(resolved, p)
		case errors.Is(err, kube.ErrNotServed) && stored:
			out.Warnings = append(out.Warnings, fmt.Sprintf("%s is left out: the cluster no longer serves its kind", p.Ref))
		case errors.Is(err, kube.ErrNotServed):
			problems = append(problems, p.Fail(errs.Tag(release.ErrInvalid, err)))
		default:
			problems = append(problems, p.Fail(err))
		}
	}
	return resolved, stderrors.Join(problems...)
}

func (r Renderer) resolve(o *Object, out *Rendering, stored bool) error {
	gk, version := o.Ref.GroupKind(), o.Resource.Version
	found, err := r.APIs.Find(gk, version)
	if stored && errors.Is(err, kube.ErrNotServed) {
		if found, err = r.APIs.Find(gk, ""); err == nil {
			out.Warnings = append(out.Warnings, fmt.Sprintf("%s is applied as %s: the cluster no longer serves %s", o.Ref, found.GroupVersion(), version))
		}
	}
	if def := cmp.Or(out.CRDs[gk], r.Coming[gk]); err != nil && def != nil {
		if i := slices.IndexFunc(def.Served, func(served kube.Resource) bool { return served.Version == version }); i >= 0 {
			found, err, o.Unserved = def.Served[i], nil, "its CRD arrives in this run"
		}
	}
	if err == nil {
		o.Resource = found
	}
	return err
}

// mayBeSupplied reports whether something that runs earlier, such as an operator, could make o's kind served.
func mayBeSupplied(o *Object, all []*pending, err error) bool {
	return Custom(o.Ref) && slices.ContainsFunc(all, func(p *pending) bool {
		if Is(p.Ref, APIService) {
			return fields.Text(p.source, "spec", "group") == o.Ref.Group
		}
		active := TierOf(p.Ref) == TierWorkloads || TierOf(p.Ref) == TierCustom
		earlier := p.Hook == nil && (p.Stage < o.Stage || (o.Hook != nil && !runsBefore(o.Hook))) || p.Hook != nil && runsBefore(p.Hook)
		return active && earlier && p.Ref.Group != o.Ref.Group && errors.Is(err, kube.ErrNotServed)
	})
}

func runsBefore(h *record.Hook) bool {
	return slices.Contains(h.Phases, manifest.PreInstall) || slices.Contains(h.Phases, manifest.PreUpgrade)
}
