package plan

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/internal/fields"
)

// inspectClaim lets a rollback through after a claim has grown, since none can shrink.
func (j *judge) inspectClaim(ctx context.Context, s *step) error {
	live, err := j.whole(ctx, s)
	if size := requested(live); err == nil && size.Cmp(requested(s.Want.Tree())) > 0 {
		s.Leave = append(s.Leave, sizePath())
		j.warn("%s stays at %s: a claim cannot shrink", s.Ref, &size)
	}
	return err
}

func sizePath() fields.Path { return fields.Names("spec", "resources", "requests", "storage") }

func requested(claim fields.Tree) resource.Quantity {
	value, _ := fields.Get(claim, sizePath())
	size, _ := resource.ParseQuantity(fmt.Sprint(value)) // the server refuses a bad one
	return size
}
