package wait

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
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
		return g.judgeSilence(ctx)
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
		case retry.Absent(err):
			g.unsure = true
			return progressing("not bound yet, and there is no StorageClass %s", class), nil
		case watches.Refused(err):
			return g.judgeByEvents(ctx, claim, pending)
		case err != nil:
			return Verdict{}, err
		}
		late = text(obj, "volumeBindingMode") == string(storagev1.VolumeBindingWaitForFirstConsumer)
		g.lateClasses[class] = late
	}
	if late {
		return bindsLate(), nil
	}
	return pending, nil
}

// judgeByEvents judges a pending claim whose class may not be read by what its controller has said of it. A caller who
// may not read that either must not hang on a class that binds late; the claim's pod is awaited anyway.
func (g *group) judgeByEvents(ctx context.Context, claim *unstructured.Unstructured, pending Verdict) (Verdict, error) {
	if claim.GetAnnotations()["volume.kubernetes.io/storage-provisioner"] != "" {
		return pending, nil
	}
	events := feed{
		source: g.wholeObjects(corev1.SchemeGroupVersion.WithResource("events"), claim.GetNamespace()),
		fields: "reason=WaitForFirstConsumer,involvedObject.uid=" + string(claim.GetUID()),
	}
	switch found, _, err := events.read(ctx); {
	case watches.Refused(err):
		return ready("not bound, but no provisioner has been asked, and neither its class nor its events may be read"), nil
	case err != nil || len(found.objects) == 0:
		g.unsure = true
		return pending, err
	}
	return bindsLate(), nil
}

func bindsLate() Verdict { return ready("not bound before a pod uses it") }

// getWhole reads a cluster-scoped object.
func (g *group) getWhole(ctx context.Context, resource schema.GroupVersionResource, name string) (map[string]any, error) {
	obj, err := g.wholeObjects(resource, "").get(ctx, name)
	if err != nil {
		return nil, err
	}
	return obj.(*unstructured.Unstructured).Object, nil
}
