package plan

import (
	"context"
	"slices"
	"sync"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

func (j *judge) inspectCRD(ctx context.Context, s *step) error {
	if j.target.Stored != nil && s.Entry.Digest != s.Want.Digest {
		s.Change, s.Held = release.Change{Ref: s.Ref, Action: release.ActionKeep, Reason: "a CRD stays at its newer form, since going back could lose data"}, true
		return nil
	}
	live, err := j.whole(ctx, s)
	if live == nil {
		return err
	}
	warnings, dropped, err := object.CheckCRD(live, s.Want.Tree())
	for _, w := range warnings {
		j.warn("%s: %s", s.Ref, w)
	}
	if len(dropped) > 0 {
		return j.planMigration(ctx, s, live, dropped)
	}
	return err
}

// schema returns the schema that will judge a custom resource: the release's own, or else the cluster's.
func (j *judge) schema(ctx context.Context, s *step) fields.Tree {
	if def := j.Rendering.CRDs[s.Ref.GroupKind()]; def != nil && (j.byRef[def.Ref] == nil || !j.byRef[def.Ref].Held) {
		return def.Schemas()[s.Version()]
	}
	if def := j.coming[s.Ref.GroupKind()]; def != nil {
		return def.Schemas()[s.Version()]
	}
	load, _ := j.schemas.LoadOrStore(s.Resource.GroupVersionResource, sync.OnceValue(func() fields.Tree { return LiveSchema(ctx, j.api, s.Resource) }))
	once, _ := load.(func() fields.Tree)
	return once()
}

// LiveSchema returns the schema that the cluster has for a resource, or nil if that cannot be read.
func LiveSchema(ctx context.Context, api apiserver.Client, resource kube.Resource) fields.Tree {
	live, _ := api.Whole(ctx, object.CRDRef(resource), "") // without the schema, every null is dropped
	return object.Schemas(live)[resource.Version]
}

// warnOfConverters warns when a CRD that stays would lose the Service that converts its objects.
func (j *judge) warnOfConverters(ctx context.Context) error {
	if !slices.ContainsFunc(j.dropped, func(s *step) bool { return s.Is(object.Service) && s.Writes() }) {
		return nil
	}
	return j.each(ctx, Filter(j.changes(), func(s *step) bool { return s.Is(object.CRD) && s.Action == release.ActionKeep }), func(s *step) error {
		live, err := j.whole(ctx, s)
		if service := j.byRef[object.Define(live).Converter]; service != nil && service.Action == release.ActionDelete {
			j.warn("%s is kept, but converts its objects through %s, which is deleted: only their stored version will be readable", s.Ref, service.Ref)
		}
		return err
	})
}
