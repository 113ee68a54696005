package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// The field managers that davit uses besides the client's.
const (
	// managerHandOver holds fields that are left to others, so that leaving them out of an apply does not remove them.
	managerHandOver = "davit-handover"
	managerRestart  = "davit-restart"
	// managerUntracked is the server's name for whoever wrote an object before its fields were tracked.
	managerUntracked = "before-first-apply"
	// ManagerUndo writes the undo of a workload.
	ManagerUndo = "davit-undo"
	// ManagerRestore holds what a restore wrote beyond the release's manifest.
	ManagerRestore = "davit-restore"
)

func isHelper(manager string) bool {
	return manager == managerHandOver || manager == managerRestart || manager == ManagerRestore
}

// targets are the objects that an autoscaler scales.
type targets = sets.Set[kube.Ref]

// autoscaled returns the targets of the release's autoscalers and of others beside the modified objects.
func (r *run) autoscaled(ctx context.Context, p *plan, modified []*step) (targets, error) {
	scalable := filter(modified, func(s *step) bool {
		return s.Ref.Namespace != "" && (TierOf(s.Ref) == TierWorkloads || TierOf(s.Ref) == TierCustom) &&
			(bytes.Contains(s.want.json, []byte(`"replicas":`)) || slices.ContainsFunc(s.live.ManagedFields, func(e fields.Entry) bool {
				return e.Subresource != "status" && fields.Mentions(&e, "replicas")
			}))
	})
	found, namespaces := targets{}, sets.New[string]()
	for _, s := range scalable {
		namespaces.Insert(s.Ref.Namespace)
	}
	add := func(namespace string, autoscaler tree) {
		gv, _ := schema.ParseGroupVersion(text(autoscaler, "spec", "scaleTargetRef", "apiVersion")) // a bad one matches nothing
		target := at(autoscaler, "spec", "scaleTargetRef")
		found.Insert(kube.Ref{Group: gv.Group, Kind: text(target, "kind"), Namespace: namespace, Name: text(target, "name")})
	}
	for _, s := range p.wanted {
		if is(s.Ref, kindAutoscaler) && namespaces.Has(s.Ref.Namespace) {
			add(s.Ref.Namespace, s.want.tree())
		}
	}
	var mu sync.Mutex
	return found, Each(ctx, r.Engine, sets.List(namespaces), func(namespace string) error {
		l, err := read(ctx, r, schema.GroupKind{Group: "autoscaling", Kind: kindAutoscaler}, "", func(res kube.Resource) (*unstructured.UnstructuredList, error) {
			return r.cluster.Dynamic().Resource(res.GroupVersionResource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		})
		mu.Lock()
		defer mu.Unlock()
		if apierrors.IsForbidden(err) { // go by who scaled them last
			for _, s := range scalable {
				if s.Ref.Namespace == namespace && slices.ContainsFunc(s.live.ManagedFields, byAutoscaler) {
					found.Insert(s.Ref)
				}
			}
			return nil
		}
		if err != nil || l == nil {
			return errors.Wrap(err, "listing autoscalers")
		}
		for _, item := range l.Items {
			// The release's own count as they are wanted, or not at all if they are deleted.
			if s := p.steps[kube.RefOf(&item)]; s == nil || s.Action == release.ActionKeep {
				add(namespace, item.Object)
			}
		}
		return nil
	})
}

func byAutoscaler(e fields.Entry) bool {
	return e.Subresource == "scale" && e.Manager == "kube-controller-manager"
}

// shareFields works out which fields of an existing object are left to others, and which managers are taken over.
func (r *run) shareFields(s *step, autoscaled targets) error {
	if s.Action == release.ActionAdopt || s.entry.Adopted {
		s.takeOver = deployers(s.live)
	}
	if r.former != "" && fields.Applied(s.live.ManagedFields, r.former) != nil {
		s.takeOver = append(s.takeOver, r.former)
	}
	for _, e := range s.live.ManagedFields { // a run died between a write and moving its fields to our entry
		if (e.Manager == r.manager || e.Manager == ManagerUndo) && e.Operation == metav1.ManagedFieldsOperationUpdate && e.Subresource == "" {
			s.takeOver = append(s.takeOver, e.Manager)
		}
	}
	if s.entry.Digest != s.want.digest && !r.inherited(s, fields.Find(s.live.ManagedFields, managerUntracked)).Empty() {
		s.takeOver = append(s.takeOver, managerUntracked)
	}
	s.account = namesAccount(s, append([]string{r.manager}, s.takeOver...)...) && (s.entry.Digest != s.want.digest || writtenByAlias(s, r.manager))
	if len(s.takeOver) > 0 {
		s.Preparations = append(s.Preparations, "take over the fields of "+strings.Join(s.takeOver, ", "))
	}
	s.leave = slices.Concat(s.leave, ignored(s), r.filledIn(s))
	if autoscaled.Has(s.Ref) {
		s.leave = append(s.leave, fields.Names("spec", "replicas"))
		// Without the field in our entry, nothing would show when the autoscaler is gone and the manifest's count is due.
		s.vague = at(s.want.tree(), "spec")["replicas"] != nil
	}
	if len(s.leave) == 0 {
		return nil
	}
	wanted, owned := s.want.tree(), fields.Owned(fields.Applied(r.takenOver(s), r.manager))
	for whole := range owned.Leaves().All() {
		for _, p := range s.want.ignore {
			if _, set := fields.Get(wanted, p); set && len(p) > len(whole) && fields.Within(wanted, p, whole) && whole[len(whole)-1].FieldName != nil {
				return Invalid("%s: the server takes %s as one value, so only all of it can be ignored", manifest.AnnotationIgnoreFields, fields.String(whole))
			}
		}
	}
	given := fields.Filter(owned, func(p fields.Path) bool {
		return slices.ContainsFunc(s.leave, func(left fields.Path) bool { return fields.Within(wanted, p, left) })
	})
	if !given.Empty() {
		s.handOver = given
		for p := range given.Leaves().All() {
			s.Preparations = append(s.Preparations, "hand over "+fields.String(p)+" at its live value")
		}
	}
	return nil
}

// ignored returns the ignore-fields, but for those of a list item that is new, and so is created like a new object.
func ignored(s *step) []fields.Path {
	if len(s.want.ignore) == 0 {
		return nil
	}
	wanted := s.want.tree()
	return slices.DeleteFunc(slices.Clone(s.want.ignore), func(p fields.Path) bool {
		item := p[:len(p)-1]
		for len(item) > 0 && item[len(item)-1].Key == nil {
			item = item[:len(item)-1]
		}
		return len(item) > 0 && !slices.ContainsFunc(s.live.ManagedFields, func(e fields.Entry) bool {
			return !fields.Filter(fields.Owned(&e).Leaves(), func(owned fields.Path) bool {
				return fields.Within(wanted, owned, item) || fields.Within(wanted, item, owned)
			}).Empty()
		})
	})
}

// deployers returns the managers under which kubectl or Helm deployed an object. Unless their fields become
// ours, one that later leaves the manifest would stay. Edits and controllers are not among them.
func deployers(live *meta) (managers []string) {
	for _, e := range live.ManagedFields {
		switch {
		case e.Subresource != "" || slices.Contains(managers, e.Manager):
		case e.Manager == "kubectl" && e.Operation == metav1.ManagedFieldsOperationApply,
			slices.Contains([]string{"kubectl-client-side-apply", "kubectl-create", "kubectl-replace", "kubectl-last-applied", "helm"}, e.Manager),
			fields.Mentions(&e, helmNameAnnotation): // Helm's SDK goes by the name of the program that embeds it
			managers = append(managers, e.Manager)
		}
	}
	return managers
}

func hasEmptyValue(o *object) bool {
	return is(o.ref, kindSecret) && bytes.Contains(o.json, []byte(`:""`))
}

// filledIn returns the placeholders in the manifest that someone else has filled: CA bundles and empty Secret keys.
func (r *run) filledIn(s *step) (paths []fields.Path) {
	secret := hasEmptyValue(s.want)
	if !secret && (!builtin.Group(s.Ref.Group) || TierOf(s.Ref) == TierConfig || !bytes.Contains(s.want.json, []byte(`"caBundle":"`))) {
		return nil
	}
	wanted, ours := s.want.tree(), fields.Applied(s.live.ManagedFields, r.manager)
	for i, e := range s.live.ManagedFields {
		if &s.live.ManagedFields[i] == ours || (slices.Contains(s.takeOver, e.Manager) && e.Manager != managerUntracked) {
			continue
		}
		injector := !strings.HasPrefix(e.Manager, "kubectl") && s.Action != release.ActionAdopt
		shared := fields.Owned(&e).Intersection(fields.Owned(ours))
		for p := range ownedWithAliases(s, &e).Difference(shared).Leaves().All() {
			value, _ := fields.Get(wanted, p)
			bundle := value != nil && strings.HasSuffix(fields.String(p), ".caBundle")
			const newline = "Cg==" // the customary placeholder
			if (secret && value == "" && strings.HasPrefix(fields.String(p), "data")) || (bundle && (injector || value == "" || value == newline)) {
				paths = append(paths, p.Copy())
			}
		}
	}
	return paths
}

// takenOver returns the live managedFields as they will be once the step's old managers have been taken over.
func (r *run) takenOver(s *step) []fields.Entry {
	if len(s.takeOver) == 0 {
		return s.live.ManagedFields
	}
	return fields.Move(s.live.ManagedFields, r.manager, s.resource.GroupVersion().String(), func(e *fields.Entry) *fieldpath.Set {
		if e.Subresource != "" || !slices.Contains(s.takeOver, e.Manager) {
			return nil
		}
		if e.Manager == managerUntracked {
			return r.inherited(s, e)
		}
		return ownedWithAliases(s, e)
	})
}

// inherited returns the untracked fields that become ours: those that we apply too, and on adoption all that can only
// have come from a manifest.
func (r *run) inherited(s *step, untracked *fields.Entry) *fieldpath.Set {
	if untracked == nil {
		return fieldpath.NewSet()
	}
	ours := fields.Owned(fields.Applied(s.live.ManagedFields, r.manager))
	adopts := (s.Action == release.ActionAdopt || s.entry.Adopted) && !is(s.Ref, kindClaim, kindVolume, kindJob, kindPod, kindAccount, kindNamespace)
	return fields.Filter(fields.Owned(untracked), func(p fields.Path) bool {
		path := fields.String(p)
		return ours.Has(p) || (adopts && !strings.HasSuffix(path, ".caBundle") &&
			!slices.ContainsFunc([]string{"status", "spec.replicas", "metadata.finalizers", "metadata.ownerReferences"}, func(others string) bool { return strings.HasPrefix(path, others) }))
	})
}

// reassign makes the step's take-over and hand-over in one write of managedFields, which changes no value.
func (r *run) reassign(ctx context.Context, s *step) error {
	for s.live != nil && (len(s.takeOver) > 0 || s.handOver != nil) {
		entries := r.takenOver(s)
		if s.handOver != nil {
			entries = fields.Move(entries, managerHandOver, s.resource.GroupVersion().String(), func(e *fields.Entry) *fieldpath.Set {
				if e.Manager != r.manager || e.Operation != metav1.ManagedFieldsOperationApply {
					return nil
				}
				return fields.Owned(e).Intersection(s.handOver)
			})
		}
		encoded, err := json.Marshal(entries)
		if err != nil {
			return err
		}
		body := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"managedFields":%s}}`, s.live.ResourceVersion, encoded)
		live, err := r.patch(ctx, s, types.MergePatchType, body, metav1.PatchOptions{FieldManager: r.manager})
		if err == nil {
			s.live, s.takeOver, s.handOver = live, nil, nil
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return errors.Wrap(err, "changing its field managers")
		}
		if err := r.recheck(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// dropDisowned removes what nobody owns below the given paths. When a CRD turns a list or map that we owned as one
// value into one with owners for each item, the server forgets that the old items were ours, and those that have
// left the manifest would stay.
func (r *run) dropDisowned(ctx context.Context, s *step, split []fields.Path) error {
	if len(split) == 0 {
		return nil
	}
	objects := r.cluster.Dynamic().Resource(s.resource.GroupVersionResource).Namespace(s.Ref.Namespace)
	return retry.While(ctx, apierrors.IsConflict, func() error {
		live, err := Call(ctx, r.Engine, func() (*unstructured.Unstructured, error) { return objects.Get(ctx, s.Ref.Name, metav1.GetOptions{}) })
		if err != nil {
			return err
		}
		patch := []tree{{"op": "replace", "path": "/metadata/resourceVersion", "value": live.GetResourceVersion()}}
		for _, p := range split {
			if top := *p[0].FieldName; top != "metadata" && fields.DropUnowned(live.Object, live.GetManagedFields(), p) {
				patch = append(patch, tree{"op": "replace", "path": "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(top), "value": live.Object[top]})
			}
		}
		body, err := json.Marshal(patch)
		if err != nil || len(patch) == 1 {
			return err
		}
		after, err := r.patch(ctx, s, types.JSONPatchType, body, metav1.PatchOptions{FieldManager: r.manager})
		if err == nil {
			s.live = after
		}
		return errors.Wrap(err, "removing items that have left the manifest")
	})
}
