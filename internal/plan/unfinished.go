package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// Unfinished returns a plan that makes again the Secrets and ConfigMaps which the last run deleted in order to replace
// them, and never created, or nil. A source that looks up their values would otherwise make up new ones.
func Unfinished(ctx context.Context, env Env, head *record.Head[record.Release], operation release.Operation, options opt.Planning) (*Plan, error) {
	last := head.State.Newest()
	if last == nil || last.Good() || last.Operation == string(release.OperationUninstall) || last.Operation == string(release.OperationRestore) {
		return nil, nil
	}
	inv, _, err := env.ReadInventory(ctx, head)
	live, sought := env.API.Observe(), apiserver.Sought{}
	for ref, entry := range inv.Entries {
		if entry.UID != "" && entry.Digest == "" && object.Is(ref, object.Secret, object.ConfigMap) {
			sought[ref] = entry.Version
		}
	}
	if err = cmp.Or(err, live.Settle(ctx, sought)); err != nil {
		return nil, err
	}
	if maps.DeleteFunc(sought, func(ref kube.Ref, _ string) bool { return object.Usable(live.Objects[ref]) }); len(sought) == 0 {
		return nil, nil
	}
	p := &Plan{Rules: NewRules(head, options), Operation: operation, State: head.State, Partial: true}
	if p.Cluster, p.Alerts, err = env.Locate(ctx, head); err != nil {
		return nil, err
	}
	if p.Rendering, err = env.renderStored(ctx, object.Renderer{Key: head.Key, APIs: env.API.APIs}, last); errors.Is(err, release.ErrDamaged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, o := range p.Rendering.All() {
		if _, lost := sought[o.Ref]; lost && (o.Hook == nil || !slices.ContainsFunc(o.Hook.Delete, func(d manifest.DeletePolicy) bool { return d != manifest.DeleteBeforeCreation })) {
			delete(sought, o.Ref)
			p.Wanted = append(p.Wanted, Step{Change: release.Change{Ref: o.Ref, Action: release.ActionCreate}, Resource: o.Resource, Want: o, Live: live.Objects[o.Ref]})
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s is made as revision %d has it, whose run deleted it to replace it: the rest is planned only then", o.Ref, last.Number))
		}
	}
	if len(p.Wanted) == 0 {
		return nil, nil
	}
	p.Digest = p.digest()
	return p, nil
}
