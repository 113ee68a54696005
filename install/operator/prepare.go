package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

// Prepare returns src as a source whose install or upgrade sets everything up and starts nothing.
//
// src holds the operator's manifests and its custom resource. Join a resource that is kept apart, and Overrides,
// to them with manifest.Stages; of several copies of the resource the last counts. The resource gets the
// protocol's namespace if it has none, and then the edits. It is applied last, without its trigger, and is not
// awaited. No later upgrade sets or removes the trigger.
//
// The operator's Deployment is deleted and made anew whenever its manifest changes.
func (p Protocol) Prepare(src manifest.Source, edits ...func(*unstructured.Unstructured)) manifest.Source {
	c, invalid := p.compile()
	edits = slices.Clone(edits)
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		if invalid != nil {
			return nil, invalid
		}
		b, err := manifest.Transform(src).Render(ctx, in) // a copy, which may be changed
		if err != nil {
			return nil, err
		}
		resource, err := c.takeResource(b)
		if err != nil {
			return nil, err
		}
		if err := c.disarm(resource.Unstructured, edits); err != nil {
			return nil, &manifest.Error{Origin: resource.Origin, Err: err}
		}
		b.Stages = append(b.Stages, manifest.Stage{Name: resource.GetKind(), Objects: []manifest.Object{resource}})
		return b, c.markDeployment(b, in.Namespace)
	})
}

// takeResource removes every copy of the custom resource from b, and returns the last.
func (p *protocol) takeResource(b *manifest.Bundle) (resource manifest.Object, err error) {
	var others []string
	for i := range b.Stages {
		b.Stages[i].Objects = slices.DeleteFunc(b.Stages[i].Objects, func(obj manifest.Object) bool {
			ref := kube.RefOf(obj.Unstructured)
			if p.is(ref) {
				resource = obj
			} else if ref.GroupKind() == p.Resource.GroupKind() {
				others = append(others, fmt.Sprintf("%s (%s)", ref, obj.Origin))
			}
			return p.is(ref)
		})
	}
	switch {
	case resource.Unstructured != nil:
		return resource, nil
	case len(others) > 0:
		return resource, errs.Invalid("the source has no %s, only %s: make the protocol and the manifest agree", p.Resource, strings.Join(others, ", "))
	}
	return resource, errs.Invalid("the source has no %s: add it with manifest.Stages", p.Resource)
}

// is reports whether a manifest is the resource's. A namespace means nothing on a kind that has none.
func (p *protocol) is(ref kube.Ref) bool {
	if ref.Namespace == "" || p.Resource.Namespace == "" {
		ref.Namespace = p.Resource.Namespace
	}
	return ref == p.Resource
}

func (p *protocol) disarm(resource *unstructured.Unstructured, edits []func(*unstructured.Unstructured)) error {
	resource.SetNamespace(p.Resource.Namespace)
	for _, edit := range edits {
		if edit != nil {
			edit(resource)
		}
	}
	if ref := kube.RefOf(resource); ref != p.Resource {
		return errors.Errorf("an edit turned %s into %s: change the protocol instead", p.Resource, ref)
	}
	// Without a status subresource, an applied status would overwrite the operator's report.
	theirs := []fields.Path{
		fields.Names("metadata", "labels", p.Trigger.Label), fields.Names("metadata", "annotations", annotationRun), fields.Names("status"),
	}
	// Leaving them out is not enough: adopting the resource would take kubectl's trigger over, and so remove it.
	var ignored []string
	if own := resource.GetAnnotations()[manifest.AnnotationIgnoreFields]; own != "" {
		ignored = append(ignored, own)
	}
	for _, path := range theirs {
		fields.Set(resource.Object, path, nil)
		ignored = append(ignored, fields.String(path))
	}
	return manifest.Annotations(map[string]string{
		manifest.AnnotationWait: "skip", manifest.AnnotationIgnoreFields: strings.Join(ignored, ", "),
	})(&manifest.Object{Unstructured: resource})
}

// markDeployment has the operator replaced, since an old pod could take the trigger and a selector cannot be updated.
func (p *protocol) markDeployment(b *manifest.Bundle, namespace string) error {
	if p.Deployment.Name == "" {
		return nil
	}
	want := kube.Ref{Group: "apps", Kind: "Deployment", Namespace: cmp.Or(p.Deployment.Namespace, namespace), Name: p.Deployment.Name}
	for _, obj := range b.Objects() {
		ref := kube.RefOf(obj.Unstructured)
		if ref.Namespace = cmp.Or(ref.Namespace, namespace); ref == want {
			return manifest.Annotations(map[string]string{manifest.AnnotationRecreate: "always"})(&obj)
		}
	}
	b.Warnings = append(slices.Clone(b.Warnings), fmt.Sprintf("the source has no %s, so an upgrade will not replace the operator", want))
	return nil
}
