package plan

import (
	"cmp"
	"slices"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// listHooks makes a step of each hook that runs. An uninstall that is repeated runs none whose needs are gone.
func (d *draft) listHooks() {
	phase := func(when string, until record.Progress) (steps []*step) {
		phase := manifest.Phase(when + string(d.Operation))
		for _, h := range d.Rendering.Hooks {
			if d.Hooks && d.Scope == Revise && d.target.MustMatch == nil && d.Revision.Progress < until && slices.Contains(h.Hook.Phases, phase) {
				s := d.stepFor(h)
				s.Phase, steps = phase, append(steps, s)
			}
		}
		slices.SortStableFunc(steps, func(a, b *step) int { return cmp.Compare(a.Want.Hook.Weight, b.Want.Hook.Weight) })
		return steps
	}
	d.pre, d.post = phase("pre-", record.Deleting), phase("post-", record.Finishing)
	if d.Uninstalls() && len(d.pre) == 0 {
		d.Revision.Progress = max(d.Revision.Progress, record.Deleting)
	}
}

// decideHook sets the action of a hook. A Job or Pod is replaced whoever made it, if it may be adopted at all.
func (r Rules) decideHook(s *Step) error {
	s.Set(release.ActionCreate, "")
	if !object.Usable(s.Live) || r.Ours(s) {
		return nil
	}
	if !s.Is(object.Job, object.Pod) {
		s.Set(release.ActionAdopt, "it "+r.Holder(s.Live))
		s.Predates, s.TakeOver = true, object.Deployers(s.Live)
	}
	return r.MayAdopt(s)
}

// madeByChartsHook reports whether a dropped object stays until the uninstall: a chart may render a hook only once,
// such as the one that makes a password.
func madeByChartsHook(s *Step) bool { return s.Entry.Hook && s.Live.Annotations["helm.sh/hook"] != "" }
