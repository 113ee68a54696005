package plan

import (
	"context"
	"reflect"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/release"
)

// A CRD from a chart's crds/ is shared: the release that makes it owns it, and any other uses it as it is.

// Borrow has a step use an object that is not the release's, and leave it as it is.
func (r Rules) Borrow(s *Step) {
	s.Held, s.Borrowed = true, true
	s.Set(release.ActionUnchanged, "it "+r.Holder(s.Live)+", and is used as it is")
}

// inspectBorrowed warns, once for each of its manifests, if a borrowed CRD has other schemas than the wanted one.
func (j *judge) inspectBorrowed(ctx context.Context, s *step) error {
	live, err := j.whole(ctx, s)
	if live != nil && !reflect.DeepEqual(object.Schemas(live), object.Schemas(s.Want.Tree())) {
		s.Action = release.ActionKeep
		j.warn("%s differs from the chart's, and stays as it is, since it %s: to replace it, allow its adoption", s.Ref, j.Holder(s.Live))
	}
	return err
}
