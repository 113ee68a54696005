package restore

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

const classField = "storageClassName"

// MapClasses returns a transformer that changes the storage class of claims, and of StatefulSets' templates for them.
func MapClasses(oldToNew map[string]string) manifest.Transformer {
	return func(o *manifest.Object) error {
		var claims []tree
		switch ref := kube.RefOf(o.Unstructured); {
		case object.Is(ref, object.Claim):
			claims = []tree{o.Object}
		case object.Is(ref, object.StatefulSet):
			claims = fields.Items(o.Object, "spec", "volumeClaimTemplates")
		}
		for _, claim := range claims {
			if class, has := oldToNew[fields.Text(claim, "spec", classField)]; has && fields.Map(claim, "spec")[classField] != nil {
				fields.Map(claim, "spec")[classField] = class
			}
		}
		return nil
	}
}

// keepStorage gives the wanted object what no update can change back: the larger size of a live claim, the class of one
// that is to be filled, and the sizes and classes of a StatefulSet's templates. The files fit all the same.
func (p *placing) keepStorage(ctx context.Context, live *unstructured.Unstructured) {
	size, class := fields.Names("spec", "resources", "requests", "storage"), fields.Names("spec", classField)
	keep := func(wanted, live tree, path fields.Path) bool {
		has, _ := fields.Get(live, path)
		if want, _ := fields.Get(wanted, path); reflect.DeepEqual(want, has) {
			return false
		}
		fields.Set(wanted, path, has)
		p.it.exact = false
		return true
	}
	switch {
	case object.Is(p.it.Ref, object.Claim) && (p.it.filled || p.Overwrite):
		if p.it.filled && fields.Map(live.Object, "spec")[classField] != nil {
			keep(p.want.Object, live.Object, class)
		}
		if has, wanted := sizeOf(live.Object), sizeOf(p.want.Object); wanted.Sign() > 0 && has.Cmp(wanted) > 0 {
			keep(p.want.Object, live.Object, size)
		}
	case object.Is(p.it.Ref, object.StatefulSet) && p.Overwrite:
		for _, wanted := range fields.Items(p.want.Object, "spec", "volumeClaimTemplates") {
			name := fields.Text(wanted, "metadata", "name")
			for _, has := range fields.Items(live.Object, "spec", "volumeClaimTemplates") {
				if fields.Text(has, "metadata", "name") != name {
					continue
				}
				if resized, moved := keep(wanted, has, size), keep(wanted, has, class); resized || moved {
					p.Warn(ctx, "the claim template %s of %s keeps the size and class that it has now, since no update can change them", name, p.it.Ref)
				}
			}
		}
	}
}

// sizeOf is zero for a size that is absent or no quantity, which is for the server to refuse.
func sizeOf(claim tree) resource.Quantity {
	size, _ := resource.ParseQuantity(fields.Text(claim, "spec", "resources", "requests", "storage"))
	return size
}

// chooseClass gives a new claim that is to be filled the default class, if it could never bind in its own: the cluster
// has no such class, and no volume of it. What cannot be read leaves the claim as it is.
func (p *placing) chooseClass(ctx context.Context, claim *unstructured.Unstructured) {
	class := fields.Text(claim.Object, "spec", classField)
	ref := kube.Ref{Group: "storage.k8s.io", Kind: "StorageClass", Name: class}
	if !p.it.filled || class == "" || fields.Text(claim.Object, "spec", "volumeName") != "" || p.byRef[ref] != nil {
		return
	}
	classes, err := p.own.Served(schema.GroupKind{Group: ref.Group, Kind: ref.Kind}, "")
	exists, fallback := false, ""
	if err == nil {
		err = p.own.EachMeta(ctx, classes, "", "", func(c *object.Meta) {
			if exists = exists || c.Name == class; c.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" {
				fallback = c.Name
			}
		})
	}
	if err == nil && !exists && fallback != "" {
		err = p.own.Each(ctx, apiserver.Core("persistentvolumes", object.Volume), "", func(v *unstructured.Unstructured) {
			exists = exists || (fields.Text(v.Object, "spec", classField) == class && fields.Text(v.Object, "status", "phase") == "Available")
		})
	}
	if err == nil && !exists && fallback != "" {
		p.Warn(ctx, "%s is given the default storage class %s, since the cluster lacks %s", p.it.Ref, fallback, class)
		fields.Map(claim.Object, "spec")[classField] = fallback
		p.it.exact = false
	}
}
