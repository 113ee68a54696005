package object

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
)

// Definition is what davit needs to know of a CustomResourceDefinition.
type Definition struct {
	Ref  kube.Ref
	Kind schema.GroupKind
	// Served has the stored version first, if that is served: it can be read while the conversion webhook is down.
	Served  []kube.Resource
	Storage string
	// Converter is the Service of the conversion webhook, if there is one.
	Converter kube.Ref
	// Schemas returns the schema of each version. It is set only for the CRDs of a rendering.
	Schemas func() map[string]fields.Tree
}

// Define reads a CRD.
func Define(t fields.Tree) *Definition {
	def := &Definition{
		Kind:      schema.GroupKind{Group: fields.Text(t, "spec", "group"), Kind: fields.Text(t, "spec", "names", "kind")},
		Converter: serviceOf(fields.Map(t, "spec", "conversion", "webhook", "clientConfig")),
	}
	for _, v := range fields.Items(t, "spec", "versions") {
		resource := kube.Resource{Kind: def.Kind.Kind, Namespaced: fields.Text(t, "spec", "scope") != "Cluster"}
		resource.GroupVersionResource = def.Kind.WithVersion(fields.Text(v, "name")).GroupVersion().WithResource(fields.Text(t, "spec", "names", "plural"))
		if v["storage"] == true {
			def.Storage = resource.Version
		}
		if v["served"] == true && v["storage"] == true {
			def.Served = slices.Insert(def.Served, 0, resource)
		} else if v["served"] == true {
			def.Served = append(def.Served, resource)
		}
	}
	return def
}

// Schemas returns the schema of each of a CRD's versions.
func Schemas(t fields.Tree) map[string]fields.Tree {
	schemas := map[string]tree{}
	for _, v := range fields.Items(t, "spec", "versions") {
		schemas[fields.Text(v, "name")] = fields.Map(v, "schema", "openAPIV3Schema")
	}
	return schemas
}

// CheckCRD refuses an update that the server would refuse, and warns of fields that it removes. It returns the
// versions that it drops though objects may be stored in them.
func CheckCRD(live, wanted fields.Tree) (warnings, dropped []string, err error) {
	if was, is := fields.Text(live, "spec", "scope"), fields.Text(wanted, "spec", "scope"); was != is {
		return nil, nil, errs.Invalid("its scope cannot change from %s to %s: back up its resources and delete the CRD, or use a new name", was, is)
	}
	before, after := Schemas(live), Schemas(wanted)
	for _, stored := range fields.List(live, "status", "storedVersions") {
		if _, ok := after[fmt.Sprint(stored)]; !ok {
			dropped = append(dropped, fmt.Sprint(stored))
		}
	}
	for _, version := range slices.Sorted(maps.Keys(before)) {
		if removed := RemovedFields(before[version], after[version]); after[version] != nil && len(removed) > 0 {
			const shown = 5
			if len(removed) > shown {
				removed = append(removed[:shown], fmt.Sprintf("and %d more", len(removed)-shown))
			}
			warnings = append(warnings, fmt.Sprintf("%s loses %s; the server drops such fields from stored objects", version, strings.Join(removed, ", ")))
		}
	}
	return warnings, dropped, nil
}

// RemovedFields returns the fields that one schema has and the next does not.
func RemovedFields(before, after fields.Tree) []string { return removedFields(before, after, "") }

func removedFields(before, after tree, path string) (removed []string) {
	if before == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(fields.Map(before, "properties"))) {
		field := strings.TrimPrefix(path+"."+name, ".")
		if next, known := fieldSchema(after, name); !known {
			removed = append(removed, field)
		} else if next != nil {
			removed = append(removed, removedFields(fields.Map(before, "properties", name), next, field)...)
		}
	}
	for _, nested := range []string{"items", "additionalProperties"} {
		if next := fields.Map(after, nested); next != nil {
			removed = append(removed, removedFields(fields.Map(before, nested), next, path+"[]")...)
		}
	}
	return removed
}
