package helm

import (
	"encoding/base64"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/manifest"
)

// lookupOffline is lookup among the objects that the input gives in place of a cluster. One without a namespace may be
// cluster-scoped, or in the release's.
func lookupOffline(in manifest.Input, apiVersion, kind, namespace, name string) table {
	items := []any{}
	for _, o := range in.Lookup {
		if o.Unstructured == nil || o.GroupVersionKind().GroupKind() != schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind() {
			continue
		}
		if here := o.GetNamespace() == namespace || (o.GetNamespace() == "" && namespace == in.Namespace); name == "" && (here || namespace == "") {
			items = append(items, asServed(o))
		} else if here && o.GetName() == name {
			return asServed(o)
		}
	}
	if name != "" {
		return table{}
	}
	return table{"apiVersion": apiVersion, "kind": kind + "List", "metadata": table{}, "items": items}
}

// asServed returns a copy of an object, in which a Secret's stringData has become data.
func asServed(o manifest.Object) table {
	t := copyTable(o.Object)
	if plain, _ := t["stringData"].(table); len(plain) > 0 && o.GroupVersionKind().GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		data, _ := t["data"].(table)
		if data == nil {
			data = table{}
		}
		for key, value := range plain {
			text, _ := value.(string)
			data[key] = base64.StdEncoding.EncodeToString([]byte(text))
		}
		t["data"] = data
		delete(t, "stringData")
	}
	return t
}
