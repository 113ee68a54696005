package diagnose

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

func sortedRefs[T any](all map[kube.Ref]T) []kube.Ref {
	return slices.SortedFunc(maps.Keys(all), kube.Ref.Compare)
}

// readCluster reads the release's objects, what those own, the Secrets that any of them uses, and their events.
func (c *collector) readCluster(ctx context.Context, found recorded) {
	if c.env.API.APIs == nil {
		c.doubtful = c.doubtful || len(found.secrets) > 0
		return
	}
	if found.objects == nil {
		found.objects = c.labelled(ctx)
	}
	namespaces := sets.New(c.key.Namespace)
	for ref := range found.objects {
		if namespaces.Insert(ref.Namespace); object.Is(ref, object.Secret) {
			found.secrets[ref] = true
		}
	}
	namespaces.Delete("")
	c.readObjects(ctx, found.objects)
	c.readObjects(ctx, c.owned(ctx, sets.List(namespaces)))
	c.readObjects(ctx, c.claims())
	c.readSecrets(ctx, found.secrets)
	eachOf(ctx, c, sets.List(namespaces), func(namespace string) { c.readEvents(ctx, namespace) })
}

// labelled stands in for the inventory, within the release's namespace.
func (c *collector) labelled(ctx context.Context) apiserver.Sought {
	found := apiserver.Sought{}
	selector := labels.Set{release.LabelName: c.key.Name, release.LabelNamespace: c.key.Namespace}.String()
	kinds := slices.DeleteFunc(apiserver.Stored(c.env.API.APIs), func(r kube.Resource) bool { return !r.Namespaced })
	eachOf(ctx, c, kinds, func(r kube.Resource) {
		c.miss(r.GroupResource().String(), c.env.API.EachMeta(ctx, r, c.key.Namespace, selector, func(m *object.Meta) {
			c.locked(func() {
				found[kube.Ref{Group: r.Group, Kind: r.Kind, Namespace: m.Namespace, Name: m.Name}] = r.Version
			})
		}))
	})
	return found
}

func (c *collector) readObjects(ctx context.Context, sought apiserver.Sought) {
	refs := slices.DeleteFunc(sortedRefs(sought), func(ref kube.Ref) bool { return c.objects[ref] != nil })
	eachOf(ctx, c, refs, func(ref kube.Ref) {
		if live, err := c.env.API.Whole(ctx, ref, sought[ref]); !c.miss(ref.String(), err) && live != nil {
			delete(fields.Map(live, "metadata"), "managedFields")
			c.locked(func() { c.objects[ref] = live })
		}
	})
}

// owned returns the workloads and pods that descend from the objects so far, also by way of a custom resource.
func (c *collector) owned(ctx context.Context, namespaces []string) apiserver.Sought {
	var lists []kube.Ref
	for _, namespace := range namespaces {
		for _, kind := range []string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "CronJob.batch", "Job.batch", "Pod"} {
			gk := schema.ParseGroupKind(kind)
			lists = append(lists, kube.Ref{Group: gk.Group, Kind: gk.Kind, Namespace: namespace})
		}
	}
	children, uids := map[types.UID][]kube.Ref{}, map[kube.Ref]types.UID{}
	eachOf(ctx, c, lists, func(list kube.Ref) {
		resource, err := c.env.API.Served(list.GroupKind(), "")
		if err == nil {
			err = c.env.API.EachMeta(ctx, resource, list.Namespace, "", func(m *object.Meta) {
				ref := list
				ref.Name = m.Name
				c.locked(func() {
					uids[ref] = m.UID
					for _, owner := range c.ownersOf(m) {
						children[owner] = append(children[owner], ref)
					}
				})
			})
		}
		c.miss("any "+list.Kind+" in namespace "+list.Namespace+" that the release's objects own", err)
	})
	found := apiserver.Sought{}
	var descend func(types.UID)
	descend = func(uid types.UID) {
		for _, ref := range children[uid] {
			if _, seen := found[ref]; !seen {
				found[ref] = ""
				descend(uids[ref])
			}
		}
	}
	for _, obj := range c.objects {
		descend(uidOf(obj))
	}
	return found
}

func uidOf(obj fields.Tree) types.UID { return types.UID(fields.Text(obj, "metadata", "uid")) }

// ownersOf counts a pod's Deployment in, which its name gives away to a caller who may not list ReplicaSets.
func (c *collector) ownersOf(m *object.Meta) (owners []types.UID) {
	for _, owner := range m.OwnerReferences {
		owners = append(owners, owner.UID)
	}
	if set := metav1.GetControllerOfNoCopy(m); set != nil && set.Kind == "ReplicaSet" {
		name := strings.TrimSuffix(set.Name, "-"+m.Labels["pod-template-hash"])
		if deployment := c.objects[kube.Ref{Group: "apps", Kind: "Deployment", Namespace: m.Namespace, Name: name}]; deployment != nil && name != set.Name {
			owners = append(owners, uidOf(deployment))
		}
	}
	return owners
}

// claims returns those of the pods, which a StatefulSet makes and does not own.
func (c *collector) claims() apiserver.Sought {
	found := apiserver.Sought{}
	for ref, obj := range c.objects {
		for _, volume := range fields.Items(obj, "spec", "volumes") {
			if name := fields.Text(volume, "persistentVolumeClaim", "claimName"); name != "" && object.Is(ref, object.Pod) {
				found[kube.Ref{Kind: object.Claim, Namespace: ref.Namespace, Name: name}] = ""
			}
		}
	}
	return found
}

func subjectOf(e *corev1.Event) kube.Ref {
	about := e.InvolvedObject
	return kube.Ref{Group: about.GroupVersionKind().Group, Kind: about.Kind, Namespace: about.Namespace, Name: about.Name}
}

func (c *collector) readEvents(ctx context.Context, namespace string) {
	c.miss("the events of namespace "+namespace, c.env.API.Each(ctx, apiserver.Core("events", "Event"), namespace, func(item *unstructured.Unstructured) {
		var e corev1.Event
		if runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &e) == nil && c.objects[subjectOf(&e)] != nil {
			c.locked(func() { c.events = append(c.events, e) })
		}
	}))
}
