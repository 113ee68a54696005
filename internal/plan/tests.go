package plan

import (
	"cmp"
	stderrors "errors"
	"slices"
	"strings"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// runsTests reports whether the run ends with the tests, or has nothing else to do.
func (d *draft) runsTests() bool {
	return d.Operation == release.OperationTest || (d.Test && (d.Operation == release.OperationInstall || d.Operation == release.OperationUpgrade))
}

// compareTests makes a revision for the sake of the tests, in a run that wants what the installed one has otherwise.
// If that was stored without them, they are no change: they are recorded only by a run that writes anyway.
func (d *draft) compareTests(installed []record.Test) {
	wanted := d.Rendering.StoredTests()
	asked := d.Scope == Relabel || (len(wanted) > 0 && (d.runsTests() || d.target.Stored != nil))
	if wanted == nil || (installed == nil && !asked) || (installed != nil && record.SameTests(installed, wanted)) {
		return
	}
	if d.Scope < Relabel {
		d.warn("only the tests differ from those of revision %d: they are recorded in a new one, and no hook runs", d.State.Newest().Number)
	}
	d.Scope, d.Revision.Contents = Relabel, cmp.Or(d.target.Stored, &record.Revision{}).Contents
}

// listTests makes a step of each test that runs. It returns the objects that are not to be pruned: those, and what
// the others have left.
func (d *draft) listTests() (declared object.Set, _ error) {
	declared = object.Set{}
	for _, t := range d.Rendering.Tests {
		declared[t.Ref] = d.Inventory.Entries[t.Ref].Hook
	}
	if !d.runsTests() {
		return declared, nil
	}
	if d.Rendering.Tests == nil {
		return nil, errs.New(release.ErrTestsNotRecorded, "revision %d was stored without its tests, by an earlier version of davit: "+
			"an upgrade that runs the tests, or that changes anything, records them", d.target.Stored.Number)
	}
	if from := d.target.Stored; d.Operation == release.OperationTest && !from.Good() {
		d.warn("the tests are those of revision %d, which is %s", from.Number, from.Status)
	}
	tests, err := selected(d.Rendering.Tests, d.TestFilters)
	problems := []error{err}
	slices.SortStableFunc(tests, func(a, b object.Test) int { return cmp.Compare(a.Hook.Weight, b.Hook.Weight) })
	for _, t := range tests {
		if problems = append(problems, t.Flaw); t.Flaw != nil || d.Rendering.Wants(t.Ref) { // the release's own object serves as it is
			continue
		}
		s := d.stepFor(t.Object)
		s.Phase, d.post, declared[t.Ref] = manifest.Test, append(d.post, s), true
		if s.Is(object.Pod) && cmp.Or(fields.Text(t.Tree(), "spec", "restartPolicy"), "Always") == "Always" {
			d.warn("%s never ends, and passes as a test once it is ready: give it the restartPolicy Never", t.Ref)
		}
	}
	if len(d.Rendering.Tests) == 0 && d.Operation != release.OperationTest {
		d.warn("the source has no tests to run")
	}
	return declared, stderrors.Join(problems...)
}

// selected applies Helm's filters. One that is malformed, or asks for a test that is not there, would let a run pass
// without testing, and is refused.
func selected(tests []object.Test, filters []string) ([]object.Test, error) {
	var names, only, except []string
	for _, t := range tests {
		names = append(names, t.Ref.Name)
	}
	for _, filter := range filters {
		rest, negated := strings.CutPrefix(strings.TrimSpace(filter), "!")
		switch name, ok := strings.CutPrefix(strings.TrimSpace(rest), "name="); {
		case !ok || name == "":
			return nil, errs.Invalid("the filter %q is neither name=NAME nor !name=NAME", filter)
		case negated:
			except = append(except, name)
		case !slices.Contains(names, name):
			return nil, errs.Invalid("no test is named %q: the release has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
		default:
			only = append(only, name)
		}
	}
	return Filter(tests, func(t object.Test) bool {
		return !slices.Contains(except, t.Ref.Name) && (only == nil || slices.Contains(only, t.Ref.Name))
	}), nil
}

// leftByHelmTest reports whether what stands in a test's place is from a run of Helm's, which would replace it too.
func leftByHelmTest(s *Step) bool {
	return s.Phase == manifest.Test && strings.Contains(s.Live.Annotations["helm.sh/hook"], "test")
}
