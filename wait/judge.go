package wait

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/watches"
)

// judge gives the verdict on a live object, with what the default rules cannot tell from that object alone.
func (g *group) judge(ctx context.Context, it *item, obj metav1.Object) (Verdict, error) {
	whole, _ := obj.(*unstructured.Unstructured)
	switch {
	case it.skip || skipped(obj):
		return ready("not awaited"), nil
	case obj.GetDeletionTimestamp() != nil && (whole == nil || !g.isTask(whole) || !ended(whole)):
		return terminating(obj), nil
	case !it.replacedBy(obj) && obj.GetGeneration() < it.generation:
		return progressing("generation %d is not visible yet", it.generation), nil
	case g.onlyExists(g.kind):
		return Verdict{State: Ready}, nil
	}
	if check := g.checkFor(g.kind); check != nil {
		v := check(whole)
		if v.State == "" {
			v.State = Progressing
		}
		return v, nil
	}
	v := ruleFor(g.kind)(whole)
	switch {
	case g.completion && v.State == Ready && g.isTask(whole) && !ended(whole):
		return progressing("%s", join(", and ", v.Message, "it has not run to its end")), nil
	case g.kind.String() == kindClaim && v.State == Progressing:
		return g.judgePendingClaim(ctx, whole, v)
	case g.kind.String() == kindDeployment && v.State == Failed:
		return g.judgeDeadline(ctx, whole, v)
	case g.kind.String() == kindStatefulSet && v.State == Ready:
		return g.judgePartition(ctx, whole, v)
	case !builtin.Group(g.kind.Group) && len(fields.Map(whole.Object, "status")) == 0:
		if expected, err := g.expectsStatus(ctx); err != nil || expected {
			return progressing("no status yet, though its definition provides for one: is its controller running? " +
				"(to not wait, annotate it davit.dev/wait: skip or give its kind a check)"), err
		}
	}
	return v, nil
}

// judgePendingClaim lets a claim pass that will not be bound before a pod uses it.
func (g *group) judgePendingClaim(ctx context.Context, claim *unstructured.Unstructured, pending Verdict) (Verdict, error) {
	class := text(claim.Object, "spec", "storageClassName")
	used := claim.GetAnnotations()["volume.kubernetes.io/selected-node"] != ""
	if class == "" || used || text(claim.Object, "spec", "volumeName") != "" {
		return pending, nil
	}
	late, known := g.lateClasses[class]
	if !known {
		obj, err := g.getWhole(ctx, storagev1.SchemeGroupVersion.WithResource("storageclasses"), class)
		switch {
		case apierrors.IsNotFound(err):
			g.unsure = true
			return progressing("not bound yet, and there is no StorageClass %s", class), nil
		case err != nil && !watches.Refused(err):
			return Verdict{}, err
		}
		// A caller who may not read classes must not hang on one that binds late; the claim's pod is awaited anyway.
		late = watches.Refused(err) || text(obj, "volumeBindingMode") == string(storagev1.VolumeBindingWaitForFirstConsumer)
		g.lateClasses[class] = late
	}
	if late {
		return ready("not bound before a pod uses it"), nil
	}
	return pending, nil
}

// expectsStatus reports whether the kind's definition shows that a controller reports on its resources.
func (g *group) expectsStatus(ctx context.Context) (bool, error) {
	if g.statusExpected != nil {
		return *g.statusExpected, nil
	}
	definitions := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	crd, err := g.getWhole(ctx, definitions, g.resource.GroupResource().String())
	if err != nil && !watches.Refused(err) && !apierrors.IsNotFound(err) {
		return false, err
	}
	expected := false
	for _, version := range entries(crd, "spec", "versions") {
		if text(version, "name") == g.resource.Version {
			status := fields.Map(version, "schema", "openAPIV3Schema", "properties", "status", "properties")
			expected = status["conditions"] != nil || status["observedGeneration"] != nil
		}
	}
	g.statusExpected = &expected
	return expected, nil
}

// getWhole reads a cluster-scoped object.
func (g *group) getWhole(ctx context.Context, resource schema.GroupVersionResource, name string) (map[string]any, error) {
	obj, err := wholeObjects(g.cluster, resource, "").get(ctx, name)
	if err != nil {
		return nil, err
	}
	return obj.(*unstructured.Unstructured).Object, nil
}
