package wait

import (
	"context"
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/internal/watches"
)

// judgeSilence judges a custom resource that has no status by whether its kind provides for one.
func (g *group) judgeSilence(ctx context.Context) (Verdict, error) {
	const wayOut = "(to not wait, annotate it davit.dev/wait: skip or give its kind a check)"
	if g.statusExpected == nil {
		found, known, err := g.schemaOfKind(ctx)
		if err != nil || !known {
			g.unsure = true
			return progressing("no status yet, and its definition cannot be read to tell whether it gets one %s", wayOut), err
		}
		status := fields.Map(found, "properties", "status", "properties")
		g.statusExpected = new(status["conditions"] != nil || status["observedGeneration"] != nil)
	}
	if *g.statusExpected {
		return progressing("no status yet, though its definition provides for one: is its controller running? %s", wayOut), nil
	}
	return Verdict{State: Ready}, nil
}

// schemaOfKind returns the schema in the kind's definition, or nil for a kind that has none, as in an aggregated API.
func (g *group) schemaOfKind(ctx context.Context) (_ map[string]any, known bool, _ error) {
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	crd, err := g.getWhole(ctx, definitions, g.resource.GroupResource().String())
	switch {
	case watches.Refused(err):
		return g.publishedSchema(ctx)
	case err != nil && !retry.Absent(err):
		return nil, false, err
	}
	for _, version := range entries(crd, "spec", "versions") {
		if text(version, "name") == g.resource.Version {
			return fields.Map(version, "schema", "openAPIV3Schema"), true, nil
		}
	}
	return nil, true, nil
}

// publishedSchema reads the schema from the server's OpenAPI documents, which are open to all who are logged in.
// A new kind takes a moment to appear there.
func (g *group) publishedSchema(ctx context.Context) (_ map[string]any, known bool, _ error) {
	client := g.cluster.Typed().Discovery().RESTClient()
	if client == nil {
		return nil, false, nil
	}
	body, err := retry.Get(ctx, func() ([]byte, error) {
		return client.Get().AbsPath("/openapi/v3/apis", g.resource.Group, g.resource.Version).SetHeader("Accept", "application/json").Do(ctx).Raw()
	})
	var doc struct {
		Components struct{ Schemas map[string]map[string]any }
	}
	if err != nil || json.Unmarshal(body, &doc) != nil {
		return nil, false, context.Cause(ctx)
	}
	for _, found := range doc.Components.Schemas {
		if slices.ContainsFunc(entries(found, "x-kubernetes-group-version-kind"), func(id map[string]any) bool {
			return text(id, "group") == g.kind.Group && text(id, "kind") == g.kind.Kind
		}) {
			return found, true, nil
		}
	}
	return nil, false, nil
}
