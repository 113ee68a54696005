package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/kube"
)

// newClaim is a claim that the run makes, or that the controller of one of its objects then does, count times.
type newClaim struct {
	*corev1.PersistentVolumeClaim
	of    kube.Ref
	count int
	idle  bool
}

func (s *survey) newClaims(ctx context.Context, workloads []*workload) (claims []newClaim) {
	for _, step := range s.steps {
		if step.Is(object.Claim) && step.Live == nil {
			claims = append(claims, newClaim{typed[corev1.PersistentVolumeClaim](step.Manifest()), step.Ref, 1, false})
		}
	}
	for _, w := range workloads {
		for _, v := range w.pod.Spec.Volumes {
			if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil && w.Writes() {
				claims = append(claims, newClaim{&corev1.PersistentVolumeClaim{Spec: v.Ephemeral.VolumeClaimTemplate.Spec}, w.Ref, max(w.count-w.oldCount, 0), w.idle()})
			}
		}
		if !w.Is(object.StatefulSet) || !w.Want.Has(`"volumeClaimTemplates":`) {
			continue
		}
		set := typed[appsv1.StatefulSet](w.tree).Spec
		live, known := s.listLive(ctx, checkStorage, coreKind(object.Claim), w.Ref.Namespace)
		for _, template := range set.VolumeClaimTemplates {
			count, first := w.count, int64(ptr.Deref(set.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
			for name := range live {
				var ordinal int64
				if rest, ours := strings.CutPrefix(name, template.Name+"-"+w.Ref.Name+"-"); ours {
					if _, err := fmt.Sscanf(rest+"\n", "%d\n", &ordinal); err == nil && first <= ordinal && ordinal < first+int64(w.count) {
						count--
					}
				}
			}
			if !known {
				count -= w.oldCount
			}
			if count > 0 {
				claims = append(claims, newClaim{&template, w.Ref, count, w.idle()})
			}
		}
	}
	return claims
}

// checkStorage finds the claims that would get no volume. It gives those without a class the default one.
func (s *survey) checkStorage(ctx context.Context, claims []newClaim) {
	if len(claims) == 0 {
		return
	}
	classes, known := afterRun[storagev1.StorageClass](ctx, s, checkStorage, schema.GroupKind{Group: storagev1.GroupName, Kind: "StorageClass"}, "")
	var names []string
	var standard *string
	for _, class := range classes {
		if names = append(names, class.Name); class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
			class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true" {
			standard = &class.Name
		}
	}
	taken := map[string]bool{}
	for _, claim := range claims {
		if legacy, has := claim.Annotations[corev1.BetaStorageClassAnnotation]; has {
			claim.Spec.StorageClassName = &legacy
		} else if claim.Spec.StorageClassName == nil {
			claim.Spec.StorageClassName = standard
		}
		name, problem := ptr.Deref(claim.Spec.StorageClassName, ""), ""
		switch i := slices.Index(names, name); {
		case !known || claim.Spec.VolumeName != "" || (i >= 0 && classes[i].Provisioner != "kubernetes.io/no-provisioner"):
			continue
		case i >= 0:
			problem = "StorageClass " + name + " makes no volumes"
		case claim.Spec.StorageClassName == nil:
			problem = "it names no StorageClass, the cluster has no default one"
		case name == "":
			problem = "it asks for no StorageClass"
		default:
			problem = "StorageClass " + name + " does not exist"
		}
		volumes, known := afterRun[corev1.PersistentVolume](ctx, s, checkStorage, coreKind(object.Volume), "")
		lacking := max(claim.count, 1)
		for _, v := range volumes {
			free := v.Spec.ClaimRef == nil || (v.Spec.ClaimRef.UID == "" && v.Spec.ClaimRef.Namespace == claim.of.Namespace)
			if lacking > 0 && free && !taken[v.Name] && v.Spec.StorageClassName == name && v.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 {
				taken[v.Name], lacking = true, lacking-1
			}
		}
		if lacking > 0 {
			s.note(claim.idle || !known, checkStorage, claim.of, "create the class or a volume"+prefixed(", or name one of: ", strings.Join(names, ", ")),
				"a claim would stay pending: %s, and no free volume fits it", problem)
		}
	}
}

// checkIngresses finds the Ingresses that no controller would serve.
func (s *survey) checkIngresses(ctx context.Context) {
	for _, step := range plan.Filter(s.steps, func(step *plan.Step) bool { return step.Is("Ingress") }) {
		ingress := typed[networkingv1.Ingress](step.Manifest())
		classes, known := afterRun[networkingv1.IngressClass](ctx, s, checkIngress, schema.GroupKind{Group: networkingv1.GroupName, Kind: "IngressClass"}, "")
		var names []string
		standard := ingress.Annotations["kubernetes.io/ingress.class"] != "" // which needs no IngressClass
		for _, class := range classes {
			names, standard = append(names, class.Name), standard || class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
		}
		remedy := "install an ingress controller with its class" + prefixed(", or name one of: ", strings.Join(names, ", "))
		if name := ingress.Spec.IngressClassName; known && name != nil && !slices.Contains(names, *name) {
			s.fail(checkIngress, step.Ref, remedy, "IngressClass %s does not exist", *name)
		} else if known && name == nil && !standard {
			s.warn(checkIngress, step.Ref, remedy, "it names no IngressClass, and the cluster has no default one")
		}
		// cert-manager makes the Secrets that it is asked for, and a controller has a certificate of its own for the rest.
		for _, tls := range ingress.Spec.TLS {
			if tls.SecretName != "" && !step.Want.Has(`"cert-manager.io/`) && !step.Want.Has(`"kubernetes.io/tls-acme"`) {
				s.checkReference(ctx, step, true, kube.Ref{Kind: object.Secret, Namespace: step.Ref.Namespace, Name: tls.SecretName}, nil)
			}
		}
	}
}
