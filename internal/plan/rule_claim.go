package plan

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
)

// inspectClaim leaves a claim what no update can take from it: a larger size, and the settings that it was made with.
// Only a caller who has allowed the loss of claims gets a new one for a manifest that takes them back.
func (j *judge) inspectClaim(ctx context.Context, s *step) error {
	live, err := j.whole(ctx, s)
	if live == nil {
		return err
	}
	wanted, ours := s.Want.Tree(), fields.Owned(fields.Applied(s.Live.ManagedFields, j.Manager))
	asked := func(path fields.Path) bool { return j.target.Stored == nil && ours.Has(path) }
	mayLose := s.MayRecreate && j.mayLose(object.Claim)
	for _, name := range []string{"storageClassName", "volumeName", "volumeMode", "selector", "dataSource", "dataSourceRef"} {
		if path := fields.Names("spec", name); fields.Map(live, "spec")[name] != nil && fields.Map(wanted, "spec")[name] == nil && (!asked(path) || !mayLose) {
			if s.Leave = append(s.Leave, path); asked(path) {
				j.warn("%s keeps its %s, which cannot be taken from a claim", s.Ref, name)
			}
		}
	}
	path := sizePath()
	size, want, capacity := quantity(live, path), quantity(wanted, path), quantity(live, fields.Names("status", "capacity", "storage"))
	// Since 1.34 a request that could not be met can be lowered, as long as it stays above what the volume has.
	lowers := asked(path) && !capacity.IsZero() && want.Cmp(capacity) > 0 && j.api.AtLeast(34)
	if size.Cmp(want) > 0 && !lowers && (!asked(path) || !mayLose) {
		s.Leave = append(s.Leave, path)
		j.warn("%s stays at %s: a claim cannot shrink", s.Ref, &size)
	}
	return nil
}

func quantity(t fields.Tree, path fields.Path) resource.Quantity {
	value, _ := fields.Get(t, path)
	size, _ := resource.ParseQuantity(fmt.Sprint(value)) // the server refuses a bad one
	return size
}
