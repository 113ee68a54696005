package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/kube"
)

// crd is what the engine needs to know of a CustomResourceDefinition.
type crd struct {
	// object is nil for a CRD that was read from the cluster.
	*object
	kind       schema.GroupKind
	plural     string
	namespaced bool
	served     []string
	// converter is the Service of the conversion webhook, if there is one.
	converter kube.Ref

	once    sync.Once
	schemas map[string]tree
}

func readCRD(t tree) *crd {
	def := &crd{
		kind:   schema.GroupKind{Group: text(t, "spec", "group"), Kind: text(t, "spec", "names", "kind")},
		plural: text(t, "spec", "names", "plural"), namespaced: text(t, "spec", "scope") != "Cluster",
		converter: serviceOf(at(t, "spec", "conversion", "webhook", "clientConfig")),
	}
	for _, v := range items(t, "spec", "versions") {
		if v["served"] == true {
			def.served = append(def.served, text(v, "name"))
		}
	}
	return def
}

func (c *crd) resource(version string) kube.Resource {
	gvr := schema.GroupVersionResource{Group: c.kind.Group, Version: version, Resource: c.plural}
	return kube.Resource{GroupVersionResource: gvr, Kind: c.kind.Kind, Namespaced: c.namespaced}
}

func (c *crd) schema(version string) tree {
	c.once.Do(func() { c.schemas = schemasOf(c.tree()) })
	return c.schemas[version]
}

func schemasOf(t tree) map[string]tree {
	schemas := map[string]tree{}
	for _, v := range items(t, "spec", "versions") {
		schemas[text(v, "name")] = at(v, "schema", "openAPIV3Schema")
	}
	return schemas
}

// schemaFor returns the schema that will judge a custom resource: the release's own, or else the cluster's.
// It is nil if that cannot be read.
func (r *run) schemaFor(ctx context.Context, p *plan, o *object) tree {
	if def := p.crds[o.ref.GroupKind()]; def != nil && def.object != nil && !p.holds(def.ref) {
		return def.schema(o.resource.Version)
	}
	load, _ := p.liveSchemas.LoadOrStore(o.ref.GroupKind(), sync.OnceValue(func() map[string]tree {
		ref := kube.Ref{Group: groupExtensions, Kind: kindCRD, Name: o.resource.Resource + "." + o.ref.Group}
		live, _ := r.getWhole(ctx, ref, "") // without the schema, every null is dropped
		return schemasOf(live)
	}))
	schemas, _ := load.(func() map[string]tree)
	return schemas()[o.resource.Version]
}

// checkCRD refuses an update that the server would refuse or that would strand stored objects,
// and warns of fields that it removes.
func checkCRD(live, wanted tree) (warnings []string, err error) {
	if was, is := text(live, "spec", "scope"), text(wanted, "spec", "scope"); was != is {
		return nil, Invalid("its scope cannot change from %s to %s: back up its resources and delete the CRD, or use a new name", was, is)
	}
	before, after := schemasOf(live), schemasOf(wanted)
	for _, stored := range list(live, "status", "storedVersions") {
		if _, ok := after[fmt.Sprint(stored)]; !ok {
			return nil, Invalid("it drops version %s, in which objects may be stored: keep that version in the CRD (served: false will do), "+
				"or first rewrite every object in the new storage version and remove %[1]s from status.storedVersions", stored)
		}
	}
	for _, version := range slices.Sorted(maps.Keys(before)) {
		if removed := removedFields(before[version], after[version], ""); after[version] != nil && len(removed) > 0 {
			const shown = 5
			if len(removed) > shown {
				removed = append(removed[:shown], fmt.Sprintf("and %d more", len(removed)-shown))
			}
			warnings = append(warnings, fmt.Sprintf("%s loses %s; the server drops such fields from stored objects", version, strings.Join(removed, ", ")))
		}
	}
	return warnings, nil
}

func removedFields(before, after tree, path string) (removed []string) {
	if before == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(at(before, "properties"))) {
		field := strings.TrimPrefix(path+"."+name, ".")
		if next, known := fieldSchema(after, name); !known {
			removed = append(removed, field)
		} else if next != nil {
			removed = append(removed, removedFields(at(before, "properties", name), next, field)...)
		}
	}
	for _, nested := range []string{"items", "additionalProperties"} {
		if next := at(after, nested); next != nil {
			removed = append(removed, removedFields(at(before, nested), next, path+"[]")...)
		}
	}
	return removed
}
