package wait

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/fields"
)

// maxSelectorValues keeps a selector within the length that proxies allow a URL.
const maxSelectorValues = 100

func hasPods(kind schema.GroupKind) bool {
	return slices.Contains([]string{kindDeployment, kindStatefulSet, kindDaemonSet, kindReplicaSet, kindController, kindJob, kindPod}, kind.String())
}

// dependent is what matters of a workload's pod, ReplicaSet or FailedCreate event.
type dependent struct {
	kind, name string
	uid, owner types.UID
	troubles   []trouble
	// at is when a pod was made, or an event last seen.
	at time.Time
	// template is a ReplicaSet's.
	template map[string]any

	// The rest is a pod's. It is active until it has ended, reported once it has a container status, and up while it is
	// ready and its containers run.
	labels               map[string]string
	ownerName            string
	active, reported, up bool
	starts               []start
}

// serves reports whether a ReplicaSet is a Deployment's current one. The template decides, as it does for the
// controller: the revision annotation can lag behind the generation.
func (d dependent) serves(deployment *unstructured.Unstructured) bool {
	return reflect.DeepEqual(d.template, fields.Map(deployment.Object, "spec", "template"))
}

func replicaSets() schema.GroupVersionResource {
	return appsv1.SchemeGroupVersion.WithResource("replicasets")
}

func pods() schema.GroupVersionResource { return corev1.SchemeGroupVersion.WithResource("pods") }

// dependents holds those of one group's workloads.
type dependents struct {
	mu    sync.Mutex
	byUID map[types.UID]dependent
}

// feeds returns what must be read to explain the workloads, by the kind that each feed yields.
func (g *group) feeds(workloads []*unstructured.Unstructured) map[string]*feed {
	of := func(resource schema.GroupVersionResource, labels, fields string) *feed {
		return &feed{source: g.wholeObjects(resource, g.namespace), labels: labels, fields: fields}
	}
	if !hasPods(g.kind) || g.kind.String() == kindPod || len(workloads) == 0 {
		return nil
	}
	selector := coveringSelector(workloads)
	feeds := map[string]*feed{"Pod": of(pods(), selector, "")}
	switch g.kind.String() {
	case kindDeployment:
		feeds["ReplicaSet"] = of(replicaSets(), selector, "")
	case kindStatefulSet, kindDaemonSet, kindJob:
		// These have no condition for a refused pod.
		feeds["Event"] = of(corev1.SchemeGroupVersion.WithResource("events"), "", "reason=FailedCreate,involvedObject.kind="+g.kind.Kind)
	}
	return feeds
}

// coveringSelector matches the pods of all the workloads, and as few others as one selector can.
func coveringSelector(workloads []*unstructured.Unstructured) string {
	values := map[string][]string{}
	for _, w := range workloads {
		required, _, _ := unstructured.NestedStringMap(w.Object, "spec", "selector", "matchLabels")
		if w.GetKind() == kindController {
			required, _, _ = unstructured.NestedStringMap(w.Object, "spec", "selector")
		}
		for key, value := range required {
			values[key] = append(values[key], value)
		}
	}
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		distinct := slices.Compact(slices.Sorted(slices.Values(values[key])))
		if len(values[key]) == len(workloads) && len(distinct) <= maxSelectorValues {
			terms = append(terms, key+" in ("+strings.Join(distinct, ",")+")")
		}
	}
	return strings.Join(terms, ",")
}

func (d *dependents) apply(kind string, c change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byUID == nil {
		d.byUID = map[types.UID]dependent{}
	}
	if c.snapshot {
		maps.DeleteFunc(d.byUID, func(_ types.UID, old dependent) bool { return old.kind == kind })
	}
	for _, obj := range c.objects {
		if whole, ok := obj.(*unstructured.Unstructured); ok && !c.deleted && obj.GetDeletionTimestamp() == nil {
			d.byUID[obj.GetUID()] = digest(kind, whole)
		} else {
			delete(d.byUID, obj.GetUID())
		}
	}
}

func digest(kind string, obj *unstructured.Unstructured) dependent {
	d := dependent{kind: kind, name: obj.GetName(), uid: obj.GetUID(), at: obj.GetCreationTimestamp().Time}
	if owner := metav1.GetControllerOf(obj); owner != nil {
		d.owner, d.ownerName = owner.UID, owner.Name
	}
	switch kind {
	case "Pod":
		if pod, err := convert[corev1.Pod](obj); err == nil {
			d.labels, d.troubles = pod.Labels, podTroubles(pod)
			d.active = pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
			d.starts, d.up = startsOf(pod)
			d.reported, d.up = len(pod.Status.ContainerStatuses) > 0, d.up && podReady(pod)
		}
	case "ReplicaSet":
		d.template, d.troubles = fields.Map(obj.Object, "spec", "template"), replicaFailure(obj)
		unstructured.RemoveNestedField(d.template, "metadata", "labels", appsv1.DefaultDeploymentUniqueLabelKey)
	case "Event":
		if event, err := convert[corev1.Event](obj); err == nil {
			d.owner, d.at = event.InvolvedObject.UID, lastSeen(event)
			d.troubles = []trouble{{Cause: Cause{Reason: event.Reason, Message: event.Message}, severity: stubborn, about: d.owner}}
		}
	}
	return d
}

func replicaFailure(obj *unstructured.Unstructured) []trouble {
	if c, _ := findCondition(obj, "ReplicaFailure"); c.status == "True" {
		return []trouble{{Cause: Cause{Reason: c.reason, Message: c.message}, severity: stubborn, about: obj.GetUID()}}
	}
	return nil
}

// family maps an owner to its dependents, in the order of their names.
type family map[types.UID][]dependent

func (d *dependents) family() family {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := family{}
	for _, dep := range slices.SortedFunc(maps.Values(d.byUID), func(a, b dependent) int { return cmp.Compare(a.name, b.name) }) {
		f[dep.owner] = append(f[dep.owner], dep)
	}
	return f
}

// current returns the owner of a workload's pods, and the labels of those of its current revision. For a Deployment the
// owner is a ReplicaSet, and zero if there is none yet.
func (f family) current(workload *unstructured.Unstructured) (owner dependent, revision map[string]string) {
	owner, revision = dependent{uid: workload.GetUID()}, map[string]string{}
	switch workload.GroupVersionKind().GroupKind().String() {
	case kindDeployment:
		if i := slices.IndexFunc(f[owner.uid], func(set dependent) bool { return set.serves(workload) }); i >= 0 {
			return f[owner.uid][i], nil
		}
		return dependent{troubles: replicaFailure(workload)}, nil
	case kindStatefulSet:
		revision[appsv1.ControllerRevisionHashLabelKey] = text(workload.Object, "status", "updateRevision")
	case kindDaemonSet:
		revision["pod-template-generation"] = workload.GetAnnotations()[appsv1.DeprecatedTemplateGeneration]
	default:
		owner.troubles = replicaFailure(workload)
	}
	return owner, revision
}

// currentPods returns the pods of a workload's current revision, or a pod itself.
func (f family) currentPods(workload *unstructured.Unstructured) (found []dependent) {
	if workload.GetKind() == kindPod {
		return []dependent{digest(kindPod, workload)}
	}
	owner, revision := f.current(workload)
	for _, d := range f[owner.uid] {
		if owner.uid != "" && d.kind == kindPod && hasAll(d.labels, revision) {
			found = append(found, d)
		}
	}
	return found
}

// troubles returns those of a workload's current revision.
func (f family) troubles(workload *unstructured.Unstructured) []trouble {
	switch kind := workload.GroupVersionKind().GroupKind(); {
	case !hasPods(kind) || unobserved(workload):
		return nil
	case kind.String() == kindPod:
		return digest(kindPod, workload).troubles
	}
	owner, revision := f.current(workload)
	troubles := slices.Clone(owner.troubles)
	if owner.uid == "" {
		return troubles
	}
	var refusal dependent
	var lastMade time.Time
	starting := false
	for _, d := range f[owner.uid] {
		if d.kind == "Event" {
			if d.at.After(refusal.at) {
				refusal = d
			}
			continue
		}
		if starting = starting || d.active && len(d.troubles) > 0; d.at.After(lastMade) {
			lastMade = d.at
		}
		if hasAll(d.labels, revision) {
			troubles = append(troubles, d.troubles...)
		}
	}
	// An event outlives the refusal that it reports, so it counts only while no pod has got through since, and
	// nothing else explains the missing ones. A refusal that lasts is reported again.
	if !starting && refusal.at.After(lastMade) && lacksPods(workload) {
		troubles = append(troubles, refusal.troubles...)
	}
	return troubles
}

func hasAll(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if labels[key] != value {
			return false
		}
	}
	return true
}

func lacksPods(workload *unstructured.Unstructured) bool {
	status := fields.Map(workload.Object, "status")
	switch workload.GetKind() {
	case "Job":
		return number(status, "active") == 0 && !ended(workload)
	case "DaemonSet":
		return number(status, "currentNumberScheduled") < number(status, "desiredNumberScheduled")
	}
	return number(status, "replicas") < number(workload.Object, "spec", "replicas")
}
