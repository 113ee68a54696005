package plan

import (
	"cmp"
	"context"
	"fmt"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// guards spare an object whose deletion would take something else with it. Whatever they cannot see into, they spare.
type guards struct {
	Rules
	cluster reader
	apis    *kube.APIs
	limit   int
	// places are where a namespace may have records: in the client's storage, and in its own Secrets and
	// ConfigMaps, which would be deleted with it whoever wrote them.
	places []storage.Driver
	store  record.Store[record.Release]
	warn   func(format string, args ...any)
}

// reader is the part of an apiserver.Client that the guards use.
type reader interface {
	Meta(ctx context.Context, ref kube.Ref, version string) (*object.Meta, error)
	Whole(ctx context.Context, ref kube.Ref, version string) (fields.Tree, error)
	EachMeta(ctx context.Context, resource kube.Resource, namespace, selector string, visit func(*object.Meta)) error
}

func newGuards(env Env, d *draft) guards {
	typed := env.API.Cluster.Typed()
	return guards{
		Rules: d.Rules, cluster: env.API, apis: env.API.APIs, limit: env.API.Limit(), warn: d.warn, store: env.Store,
		places: []storage.Driver{env.Store.Driver, storage.Secrets(typed), storage.ConfigMaps(typed)},
	}
}

// check runs every guard on the objects that a draft would delete or recreate.
func (g guards) check(ctx context.Context, doomed []*step, d *draft) error {
	if err := g.claims(ctx, doomed); err != nil {
		return err
	}
	return g.containers(ctx, doomed, d)
}

// shield spares an object for a reason that lies outside it.
func (s *Step) shield(format string, args ...any) {
	if s.Shield = cmp.Or(s.Shield, fmt.Sprintf(format, args...)); s.Action == release.ActionDelete {
		s.Set(release.ActionKeep, s.Shield)
	}
}

// Recheck returns why a namespace or CRD must be spared after all, or "". Someone may have moved in since the plan.
func (p *Plan) Recheck(ctx context.Context, env Env, s Step) (string, error) {
	again := &step{Step: s}
	rules := p.Rules
	rules.Peers.Leaving = nil // whoever is still there counts
	err := newGuards(env, &draft{Plan: Plan{Rules: rules}}).contents(ctx, again, false)
	return again.Shield, err
}

// Undo returns the steps that delete what a failed run has created, through the same guards as any deletion.
// Other objects of the run stay, and so must their namespaces and CRDs.
func (p *Plan) Undo(ctx context.Context, env Env, created, staying []Step) ([]Step, error) {
	d := &draft{Plan: Plan{Rules: p.Rules, Rendering: &object.Rendering{}}, byRef: map[kube.Ref]*step{}}
	for _, s := range created {
		if d.byRef[s.Ref] == nil {
			d.byRef[s.Ref] = &step{Step: Doom(s)}
			d.dropped = append(d.dropped, d.byRef[s.Ref])
			d.decideDropped(&d.byRef[s.Ref].Step, "")
		}
	}
	for _, s := range staying {
		if d.byRef[s.Ref] == nil {
			d.wanted = append(d.wanted, &step{Step: s})
		}
	}
	err := newGuards(env, d).check(ctx, Filter(d.dropped, (*step).Writes), d)
	return d.finish().Dropped, err
}

// Doom returns a step that deletes the object which s has made.
func Doom(s Step) Step {
	if s.Want != nil {
		s.Entry.Version, s.Entry.Stage, s.Entry.Keep, s.Entry.Hook, s.Entry.Shared = s.Version(), s.Stage(), s.Want.Keep, s.Phase != "", s.Want.Shared
	}
	return Step{Change: release.Change{Ref: s.Ref, Action: release.ActionDelete, Phase: s.Phase}, Resource: s.Resource, Entry: s.Entry, Live: s.Live}
}
