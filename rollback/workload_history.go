package rollback

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/pkg/errors"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

const (
	kindDeployment  = "Deployment"
	kindDaemonSet   = "DaemonSet"
	kindStatefulSet = "StatefulSet"

	annotationRevision    = "deployment.kubernetes.io/revision"
	annotationChangeCause = "kubernetes.io/change-cause"
)

// WorkloadRevision is one pod template that Kubernetes has kept for a workload.
type WorkloadRevision struct {
	Revision int64 `json:"revision"`
	// Name is that of the ReplicaSet or ControllerRevision, and Created is when the template first rolled out.
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// ChangeCause is the annotation kubernetes.io/change-cause.
	ChangeCause string `json:"changeCause,omitempty"`
	// Current marks the workload's template. None has it while the controller has yet to act on a change.
	Current  bool                   `json:"current"`
	Template corev1.PodTemplateSpec `json:"template"`
}

// WorkloadHistory returns the revisions of a Deployment, DaemonSet or StatefulSet, oldest first.
func (r *Rollbacker) WorkloadHistory(ctx context.Context, ref kube.Ref) ([]WorkloadRevision, error) {
	w, err := newWorkload(r.engine, ref)
	if err = cmp.Or(err, r.settings.Check()); err != nil {
		return nil, about(ref, err)
	}
	ctx, cancel := apiserver.WithTimeout(ctx, r.settings.Timeout)
	defer cancel()
	_, history, err := w.read(ctx)
	if err != nil {
		return nil, about(ref, err)
	}
	revisions := make([]WorkloadRevision, len(history))
	for i := range history {
		revisions[i] = history[i].WorkloadRevision
	}
	return revisions, nil
}

// template is a pod template as the server holds it. Going through the Go type instead would drop the
// fields of a server that is newer than this library.
type template = map[string]any

type revision struct {
	WorkloadRevision
	raw template
}

// workload reads one workload and its history.
type workload struct {
	engine   *engine.Engine
	ref      kube.Ref
	resource string
}

func newWorkload(e *engine.Engine, ref kube.Ref) (workload, error) {
	ref.Group = cmp.Or(ref.Group, appsv1.GroupName)
	resource := map[string]string{kindDeployment: "deployments", kindDaemonSet: "daemonsets", kindStatefulSet: "statefulsets"}[ref.Kind]
	err := e.Defaults.Check()
	switch {
	case resource == "" || ref.Group != appsv1.GroupName:
		err = errs.Tag(ErrUnsupportedKind, errs.Invalid("only a Deployment, DaemonSet or StatefulSet of the group apps has a rollout history"))
	case ref.Name == "" || len(content.IsPathSegmentName(ref.Name)) > 0:
		err = errs.Invalid("%q is not a valid name", ref.Name)
	case len(validation.IsDNS1123Label(ref.Namespace)) > 0:
		err = errs.Invalid("%q is not a valid namespace", ref.Namespace)
	}
	return workload{engine: e, ref: ref, resource: resource}, err
}

func (w workload) client(resource string) dynamic.ResourceInterface {
	return w.engine.API.Cluster.Dynamic().Resource(appsv1.SchemeGroupVersion.WithResource(resource)).Namespace(w.ref.Namespace)
}

func (w workload) get(ctx context.Context) (*unstructured.Unstructured, error) {
	live, err := apiserver.Call(ctx, w.engine.API, func() (*unstructured.Unstructured, error) {
		return w.client(w.resource).Get(ctx, w.ref.Name, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return nil, errs.Tag(release.ErrNotFound, err)
	}
	return live, err
}

// read returns the workload and the revisions that it owns, oldest first.
func (w workload) read(ctx context.Context) (*unstructured.Unstructured, []revision, error) {
	// Discovery gives up soon on a cluster that has never answered, where a request would be retried to the end.
	if _, err := w.engine.API.Cluster.Resource(ctx, w.ref.GroupKind(), appsv1.SchemeGroupVersion.Version); err != nil {
		return nil, nil, err
	}
	live, err := w.get(ctx)
	if err != nil {
		return nil, nil, err
	}
	kept, err := w.listRevisions(ctx, live)
	if err != nil {
		return nil, nil, err
	}
	var history []revision
	for i := range kept {
		if !metav1.IsControlledBy(&kept[i], live) {
			continue
		}
		rev, err := w.revisionOf(&kept[i])
		if err != nil {
			return nil, nil, err
		}
		if rev.Revision > 0 { // a ReplicaSet that was adopted, and never rolled out, has no number
			history = append(history, rev)
		}
	}
	slices.SortStableFunc(history, func(a, b revision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.Created.Compare(b.Created))
	})
	w.markCurrent(live, history)
	return live, history, nil
}

func (w workload) listRevisions(ctx context.Context, live *unstructured.Unstructured) ([]unstructured.Unstructured, error) {
	resource := "controllerrevisions"
	if w.ref.Kind == kindDeployment {
		resource = "replicasets"
	}
	var selector metav1.LabelSelector
	raw, _, _ := unstructured.NestedMap(live.Object, "spec", "selector")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw, &selector); err != nil {
		return nil, errors.Wrap(err, "reading its selector")
	}
	list, err := apiserver.Call(ctx, w.engine.API, func() (*unstructured.UnstructuredList, error) {
		return w.client(resource).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(&selector)})
	})
	if err != nil {
		return nil, errors.Wrap(err, "reading its history")
	}
	return list.Items, nil
}

func (w workload) revisionOf(kept *unstructured.Unstructured) (revision, error) {
	rev := revision{WorkloadRevision: WorkloadRevision{
		Name: kept.GetName(), Created: kept.GetCreationTimestamp().Time, ChangeCause: kept.GetAnnotations()[annotationChangeCause],
	}}
	if w.ref.Kind == kindDeployment {
		rev.Revision, _ = strconv.ParseInt(kept.GetAnnotations()[annotationRevision], 10, 64)
		rev.raw = w.templateIn(kept.Object)
	} else {
		rev.Revision, _, _ = unstructured.NestedInt64(kept.Object, "revision")
		patch, _ := kept.Object["data"].(map[string]any)
		rev.raw = w.templateIn(patch)
	}
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(rev.raw, &rev.Template)
	return rev, errors.Wrapf(err, "reading the pod template in %s %s", kept.GetKind(), kept.GetName())
}

// templateIn returns a copy of an object's pod template, without what the controllers add to the ones they keep.
func (w workload) templateIn(object map[string]any) template {
	t, _, _ := unstructured.NestedMap(object, "spec", "template")
	delete(t, "$patch")
	unstructured.RemoveNestedField(t, "metadata", "creationTimestamp")
	if w.ref.Kind == kindDeployment {
		unstructured.RemoveNestedField(t, "metadata", "labels", appsv1.DefaultDeploymentUniqueLabelKey)
	}
	return t
}

func (w workload) has(live *unstructured.Unstructured, t template) bool {
	return reflect.DeepEqual(w.templateIn(live.Object), t)
}

// markCurrent goes by the template, not by the highest number: right after a change, and for as long as a
// Deployment that recreates its pods is stopping the old ones, the highest number is the previous template's.
func (w workload) markCurrent(live *unstructured.Unstructured, history []revision) {
	for i := range slices.Backward(history) {
		if w.has(live, history[i].raw) {
			history[i].Current = true
			return
		}
	}
	// A ControllerRevision lacks the defaults that the server has gained since it was written.
	observed, _, _ := unstructured.NestedInt64(live.Object, "status", "observedGeneration")
	if w.ref.Kind != kindDeployment && observed >= live.GetGeneration() && len(history) > 0 {
		history[len(history)-1].Current = true
	}
}

// pick returns the revision with that number, or for Previous the newest that is not the current one.
func pick(history []revision, number int64) (*revision, error) {
	for i, rev := range slices.Backward(history) {
		if rev.Revision == number || (number == Previous && !rev.Current) {
			return &history[i], nil
		}
	}
	if number == Previous {
		return nil, errs.New(ErrNoHistory, "it has no earlier revision to return to")
	}
	kept := make([]int64, len(history))
	for i, rev := range history {
		kept[i] = rev.Revision
	}
	return nil, errs.New(ErrUnknownRevision, "it has no revision %d: its history holds %v", number, kept)
}
