package restore

import (
	"context"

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

// keepStorage has an existing claim that is to be filled keep its class, and a larger size. Neither can be changed back,
// and the files fit all the same.
func (p *placing) keepStorage(live *unstructured.Unstructured) {
	if p.it.met = true; !p.it.filled {
		return
	}
	if class := fields.Map(live.Object, "spec")[classField]; class != nil {
		fields.Ensure(p.want.Object, "spec")[classField] = class
	}
	requests := []string{"spec", "resources", "requests"}
	has, _ := resource.ParseQuantity(fields.Text(fields.Map(live.Object, requests...), "storage"))
	if wanted, err := resource.ParseQuantity(fields.Text(fields.Map(p.want.Object, requests...), "storage")); err == nil && has.Cmp(wanted) > 0 {
		fields.Map(p.want.Object, requests...)["storage"] = has.String()
	}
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
