package diagnose

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/release"
)

// workload is a wanted object that makes pods.
type workload struct {
	*plan.Step
	tree, live fields.Tree
	// pod is one that it makes, and count how many run at once. old and oldCount are those of the live object.
	pod, old        *corev1.Pod
	count, oldCount int
	// admitted says that the server has taken a dry run of the pod, and classless that it has missed a class.
	admitted, classless bool
}

func (s *survey) workloads(ctx context.Context) (all []*workload) {
	for _, step := range s.steps {
		if object.TierOf(step.Ref) != object.TierWorkloads || step.Is("PodTemplate") {
			continue
		}
		if t := step.Manifest(); podspec.Spec(t) != nil {
			all = append(all, &workload{Step: step, tree: t})
		}
	}
	inParallel(ctx, s, all, func(w *workload) {
		w.pod = s.podOf(ctx, w.Ref.Namespace, w.tree)
		if w.Live != nil && !w.ends() {
			var err error
			if w.live, err = s.api().Whole(ctx, w.Ref, w.Version()); err != nil {
				s.unchecked(checkPreflight, "get "+w.Resource.Resource, err)
			}
		}
		if w.count = s.countOf(ctx, w, w.tree); w.live != nil {
			w.old, w.oldCount = s.podOf(ctx, w.Ref.Namespace, w.live), s.countOf(ctx, w, w.live)
			left := slices.ContainsFunc(w.Leave, func(p fields.Path) bool { return fields.String(p) == "spec.replicas" })
			if !w.Is("DaemonSet") && (left || !w.Writes() || fields.Map(w.tree, "spec")["replicas"] == nil) {
				w.count = w.oldCount
			}
		}
	})
	return plan.Filter(all, func(w *workload) bool { return w.pod != nil })
}

// ends reports whether the pods run only for a time.
func (w *workload) ends() bool {
	return w.Phase != "" || w.Is(object.Job, "CronJob") || (w.Is(object.Pod) && cmp.Or(fields.Text(w.tree, "spec", "restartPolicy"), "Always") != "Always")
}

// idle reports whether the run starts none of the pods, so that what stands in their way is only a warning.
func (w *workload) idle() bool { return !w.Writes() || w.count == 0 || w.Is("CronJob") }

// surges reports whether the run's rollout has to start a new pod before it may stop an old one.
func (w *workload) surges() bool {
	if !w.Is("Deployment") || w.old == nil || w.Action == release.ActionRecreate || w.count == 0 ||
		!w.Restart && !slices.ContainsFunc(w.Diff, func(d release.FieldDiff) bool { return strings.HasPrefix(d.Path, "spec.template") }) {
		return false
	}
	strategy := typed[appsv1.DeploymentStrategy](fields.Map(w.tree, "spec", "strategy"))
	most := cmp.Or(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}).MaxUnavailable, new(intstr.FromString("25%")))
	unavailable, err := intstr.GetScaledValueFromIntOrPercent(most, w.count, false)
	return err == nil && unavailable == 0 && strategy.Type != appsv1.RecreateDeploymentStrategyType
}

func (s *survey) countOf(ctx context.Context, w *workload, t fields.Tree) int {
	switch {
	case w.Is("DaemonSet"):
		nodes, known := afterRun[corev1.Node](ctx, s, checkNodes, coreKind("Node"), "")
		if !known {
			return 1
		}
		pod := s.podOf(ctx, w.Ref.Namespace, t)
		return len(plan.Filter(nodes, func(node *corev1.Node) bool { return barred(pod, node, true) == "" }))
	case w.Is(object.Job, "CronJob"):
		job := typed[batchv1.JobSpec](fields.Map(t, "spec"))
		if ptr.Deref(job.Suspend, false) {
			return 0
		}
		return min(int(ptr.Deref(job.Parallelism, 1)), 1) // the others can wait their turn
	}
	return int(ptr.Deref(typed[struct {
		Replicas *int32 `json:"replicas"`
	}](fields.Map(t, "spec")).Replicas, 1))
}

// podOf returns a pod as the controller makes it, with the resources that it gets by default.
func (s *survey) podOf(ctx context.Context, namespace string, t fields.Tree) *corev1.Pod {
	template := typed[corev1.PodTemplateSpec](podspec.Template(t))
	pod := &corev1.Pod{Spec: template.Spec}
	pod.Namespace, pod.Labels, pod.Annotations = namespace, template.Labels, template.Annotations
	ranges, _ := afterRun[corev1.LimitRange](ctx, s, checkQuota, coreKind("LimitRange"), namespace)
	fill := func(list corev1.ResourceList, defaults ...corev1.ResourceList) corev1.ResourceList {
		filled := corev1.ResourceList{}
		for _, d := range slices.Backward(append([]corev1.ResourceList{list}, defaults...)) {
			maps.Copy(filled, d)
		}
		return filled
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			r := &containers[i].Resources
			r.Requests = fill(r.Requests, r.Limits)
			for _, limits := range ranges {
				for _, l := range plan.Filter(limits.Spec.Limits, func(l corev1.LimitRangeItem) bool { return l.Type == corev1.LimitTypeContainer }) {
					r.Limits, r.Requests = fill(r.Limits, l.Default, l.Max), fill(r.Requests, l.DefaultRequest, l.Default, l.Max, l.Min)
				}
			}
		}
	}
	for _, claim := range fields.Items(t, "spec", "volumeClaimTemplates") {
		name := fields.Text(claim, "metadata", "name")
		pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }),
			corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: templateClaim}}})
	}
	return pod
}

// templateClaim stands in a pod for each claim that is made from a template.
const templateClaim = "made-from-its-template"
