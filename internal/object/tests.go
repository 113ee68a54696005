package object

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Test is one object of a release's tests.
type Test struct {
	*Object
	// Flaw says why it cannot be applied. That stops only a run of the test, so it is kept as it was written.
	Flaw error
}

func testsOf(hooks []manifest.Hook) (tests []*pending) {
	for _, h := range hooks {
		tests = append(tests, &pending{Object: unresolved(h.Object, 0, settingsOf(h)), source: h.Object.Object})
	}
	return tests
}

func (p *pending) keepAsItIs() error {
	if len(fields.Map(p.source, "metadata")) == 0 {
		return errors.Wrap(release.ErrDamaged, "a test has no metadata")
	}
	return p.set(maps.Clone(p.source))
}

// renderTests normalises the tests, once out has the release's CRDs.
func (r Renderer) renderTests(hooks []manifest.Hook, others []*pending, out *Rendering, stored bool) ([]Test, error) {
	tests, all := []Test{}, testsOf(hooks)
	defines := slices.ContainsFunc(all, func(p *pending) bool { return Is(p.Ref, CRD) })
	for _, p := range all {
		flaw := r.resolve(p.Object, out, false)
		if unserved := errors.Is(flaw, kube.ErrNotServed); unserved && ((defines && Custom(p.Ref)) || (!stored && mayBeSupplied(p.Object, others, flaw))) {
			p.Resource.Namespaced, p.Unserved, flaw = true, "its kind is not served yet, but an earlier step may supply it", nil
		} else if unserved {
			flaw = errs.Tag(release.ErrInvalid, flaw)
		}
		if flaw == nil {
			if p.Ref.Namespace = cmp.Or(p.Ref.Namespace, r.Key.Namespace); !p.Resource.Namespaced {
				p.Ref.Namespace = ""
			}
			_, flaw = normalise(p.Object, p.source, r.Key)
		}
		if flaw != nil {
			if err := p.keepAsItIs(); err != nil {
				return nil, p.Fail(err)
			}
		}
		tests = append(tests, Test{Object: p.Object, Flaw: p.Fail(flaw)})
	}
	return tests, nil
}

// UsableTests returns the tests that have no flaw.
func (r *Rendering) UsableTests() (usable []*Object) {
	for _, t := range r.Tests {
		if t.Flaw == nil {
			usable = append(usable, t.Object)
		}
	}
	return usable
}

// WithTests returns the usable tests, and then All.
func (r *Rendering) WithTests() []*Object { return slices.Concat(r.UsableTests(), r.All()) }

// Wants reports whether an object other than a hook has that identity.
func (r *Rendering) Wants(ref kube.Ref) bool { return r.byRef[ref] != nil }

// StoredTests returns the tests as a revision holds them.
func (r *Rendering) StoredTests() []record.Test {
	if r.Tests == nil {
		return nil
	}
	stored := make([]record.Test, len(r.Tests))
	for i, t := range r.Tests {
		stored[i] = record.Test{Item: record.Item{File: t.Origin.File, Line: t.Origin.Line, Hook: t.Hook}, Object: t.JSON}
	}
	return stored
}
