package restore

import (
	"cmp"
	stderrors "errors"
	"fmt"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// shown returns the change as a plan or an event has it.
func (r Result) shown() release.Change {
	if r.Action == ActionSkip {
		r.Action = release.ActionKeep
	}
	return r.Change
}

func (r *pass) outcome() (out Outcome, _ error) {
	notReached := step{}
	notReached.fail(nil, errors.New("the restore ended before it was reached"))
	var failures []error
	for _, it := range r.items {
		switch {
		case it.Action == "":
			it.Action, it.Reason, it.Err = notReached.Action, notReached.Reason, notReached.Err
		case it.Err != nil:
			failures = append(failures, &release.ObjectError{Ref: it.Ref, Err: it.Err})
		case it.position < 0 && it.Action != release.ActionCreate:
			continue
		}
		out.Objects = append(out.Objects, it.Result)
	}
	for _, rel := range r.releases {
		result := notReached.Result
		if h := r.histories[rel]; h != nil && h.begun {
			result = h.Result
		}
		result.Ref = kube.Ref{Group: "davit.dev", Kind: "Release", Namespace: r.mapping.namespace(rel.Key.Namespace), Name: rel.Key.Name}
		out.Releases = append(out.Releases, result)
	}
	return out, stderrors.Join(failures...)
}

// report returns a dry run's findings as a plan. Its digest covers what is written, and over what.
func (r *pass) report() *release.Plan {
	out, _ := r.outcome()
	shown, sum := &release.Plan{Operation: release.OperationRestore}, []byte(r.Key.String())
	for _, result := range slices.Concat(out.Objects, out.Releases) {
		if shown.Changes = append(shown.Changes, result.shown()); result.shown().Action.Writes() {
			sum = fmt.Appendf(sum, "\n%s %s %s %d %s", result.Ref.Group, result.Ref, result.Action, result.Revision, cmp.Or(r.byRef[result.Ref], &item{}).state)
		}
	}
	shown.Digest = object.Digest(sum)
	return shown
}
