package stack

import (
	"context"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// The objects and logs of one release may hold the passwords of another, so a call has one mask for all.

// learn has the secret values masked of releases that the call does not plan. What the caller cannot read stays unknown.
func (r *run) learn(ctx context.Context, members []*member) {
	placed := plan.Filter(members, func(m *member) bool { return m.cluster != nil })
	_ = parallel.Each(ctx, r.settings.Concurrency, placed, func(m *member) error {
		rel, err := m.cluster.engine.Get(ctx, m.Key(), 0)
		if err != nil {
			return err
		}
		r.Mask.LearnMarked(rel.Values)
		for _, o := range rel.Objects() {
			if object.Is(kube.RefOf(o.Unstructured), object.Secret) {
				r.Mask.Learn(func() fields.Tree { return o.Object })
			}
		}
		return nil
	})
}

// hide masks in a plan, which may be nil, what has been learnt since it was made.
func (r *run) hide(p *release.Plan) {
	if p == nil {
		return
	}
	for _, c := range p.Changes {
		for i, d := range c.Diff {
			c.Diff[i].Live, c.Diff[i].Wanted = r.Mask.Text(d.Live), r.Mask.Text(d.Wanted)
		}
	}
}
