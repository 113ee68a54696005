package volume

import (
	"cmp"
	"context"
	"slices"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/hold"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/parallel"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

// user is a pod, or a workload that makes pods.
type user struct {
	*unstructured.Unstructured
	ref  kube.Ref
	spec corev1.PodSpec
}

func userOf(obj *unstructured.Unstructured) *user {
	u := &user{Unstructured: obj, ref: kube.RefOf(obj)}
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(podspec.Spec(obj.Object), &u.spec) // the server has checked it, or will
	return u
}

func (u *user) is(kinds ...string) bool { return object.Is(u.ref, kinds...) }

// mount returns the name under which its pods have a claim, or "", and for a StatefulSet's own claim the replica's ordinal.
func (u *user) mount(claim kube.Ref) (volume, ordinal string) {
	if claim.Namespace != u.ref.Namespace || u.GetLabels()[hold.LabelHelper] != "" {
		return "", ""
	}
	return hold.Mount(u.Object, claim.Name)
}

func (u *user) mounts(claim kube.Ref) bool {
	volume, _ := u.mount(claim)
	return volume != ""
}

// container returns the one that mounts a claim, or else the first.
func (u *user) container(claim kube.Ref) corev1.Container {
	volume, _ := u.mount(claim)
	all := append(slices.Concat(u.spec.Containers, u.spec.InitContainers), corev1.Container{})
	return all[max(0, slices.IndexFunc(all, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
	}))]
}

func (u *user) ended() bool {
	_, ended := object.Ended(u.Object)
	return ended && u.is(object.Pod, object.Job)
}

func (u *user) running() bool {
	return u.is(object.Pod) && fields.Text(u.Object, "status", "phase") == string(corev1.PodRunning) && u.GetDeletionTimestamp() == nil
}

func (u *user) ready() bool {
	return u.running() && slices.ContainsFunc(fields.Items(u.Object, "status", "conditions"), func(c fields.Tree) bool {
		return c["type"] == string(corev1.PodReady) && c["status"] == string(corev1.ConditionTrue)
	})
}

// idle reports whether it makes no pods as it is.
func (u *user) idle() bool {
	replicas, has, _ := unstructured.NestedInt64(u.Object, "spec", "replicas")
	return u.ended() || (has && replicas == 0) || fields.Map(u.Object, "spec")["suspend"] == true || u.GetDeletionTimestamp() != nil
}

// users are those of a namespace, pods first.
type users []*user

func (all users) of(claim kube.Ref) users {
	return slices.DeleteFunc(slices.Clone(all), func(u *user) bool { return !u.mounts(claim) })
}

// pods returns those that have the claim now, or are about to.
func (all users) pods(claim kube.Ref) users {
	return slices.DeleteFunc(all.of(claim), func(u *user) bool { return !u.is(object.Pod) || u.ended() })
}

// model returns the user that a claim's helper takes after, or one that asks for nothing.
func (all users) model(claim kube.Ref) *user {
	rank := func(u *user) int {
		return slices.Index([]bool{u.running(), u.is(object.StatefulSet, "Deployment"), !u.idle(), true}, true)
	}
	if candidates := all.of(claim); len(candidates) > 0 {
		return slices.MinFunc(candidates, func(a, b *user) int { return cmp.Compare(rank(a), rank(b)) })
	}
	return &user{Unstructured: &unstructured.Unstructured{}}
}

func userKinds() []schema.GroupKind {
	return slices.Concat([]schema.GroupKind{{Kind: object.Pod}}, hold.Stoppable(), []schema.GroupKind{{Group: "apps", Kind: "DaemonSet"}, {Group: "batch", Kind: object.Job}})
}

// list returns a namespace's objects of these kinds. A kind of workload that may not be listed is an error only in unseen.
func (c *call) list(ctx context.Context, namespace string, kinds ...schema.GroupKind) (all users, unseen, err error) {
	found, refused := make([]users, len(kinds)), make([]error, len(kinds))
	err = parallel.Each(ctx, c.API.Limit(), kinds, func(kind schema.GroupKind) error {
		i := slices.Index(kinds, kind)
		resource, err := c.API.Served(kind, "")
		if err == nil {
			err = c.API.Each(ctx, resource, namespace, func(obj *unstructured.Unstructured) { found[i] = append(found[i], userOf(obj)) })
		}
		if err = errors.WithMessagef(err, "looking for what uses the claims of namespace %s", namespace); apierrors.IsForbidden(err) && kind.Kind != object.Pod {
			refused[i], err = err, nil
		}
		return err
	})
	return slices.Concat(found...), cmp.Or(refused...), err
}

// stoppable returns the workloads to stop so that no pod has a claim, or says why that cannot be done.
func (all users) stoppable(claim kube.Ref, idleOwners []schema.GroupKind) (workloads users, _ error) {
	for _, u := range all.of(claim) {
		if u.idle() && !u.is(object.StatefulSet, "Deployment") && hold.Of(u) == nil {
			continue
		}
		top, controller := all.top(u)
		switch {
		case top == nil || top.GetDeletionTimestamp() != nil || slices.Contains(workloads, top): // its pods are on their way out
		case controller != nil && !slices.Contains(idleOwners, schema.FromAPIVersionAndKind(controller.APIVersion, controller.Kind).GroupKind()):
			if !top.idle() {
				return nil, errs.Invalid("%s uses it, and cannot be held stopped: %s %s controls it, and would start it again", top.ref, controller.Kind, controller.Name)
			}
		case slices.Contains(hold.Stoppable(), top.ref.GroupKind()):
			workloads = append(workloads, top)
		case !top.idle():
			return nil, errs.Invalid("%s uses it, and cannot be held stopped, since it cannot be scaled to zero", top.ref)
		}
	}
	return workloads, nil
}

// top follows a user's built-in controllers, and returns the last with any other that controls that. It returns nil if
// one of them is gone.
func (all users) top(u *user) (*user, *metav1.OwnerReference) {
	for range len(userKinds()) { // owners could form a ring
		owner := metav1.GetControllerOfNoCopy(u)
		if owner == nil || !u.is(object.Pod, "ReplicaSet") || !slices.Contains(userKinds(), schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()) {
			return u, owner
		}
		i := slices.IndexFunc(all, func(o *user) bool { return o.GetUID() == owner.UID })
		if i < 0 {
			break
		}
		u = all[i]
	}
	return nil, nil
}
