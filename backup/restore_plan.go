package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// item is what a restore remembers of one object. The object itself is read again when its turn comes.
// Only one goroutine at a time changes it.
type item struct {
	ObjectResult
	// position is in the backup, or -1 for a namespace that it lacks.
	position int
	version  string
	resource kube.Resource
	owners   []metav1.OwnerReference

	// release is set for an object that is in one's inventory, and only then are saved and live kept.
	release     *heldRelease
	saved, live *metav1.PartialObjectMetadata

	// wasReady is set if the saved status says so.
	wasReady bool
	// finished marks a release's Job that has to be there, but must not run.
	finished bool
	// absent is set if a list has shown that there is no such object.
	absent bool
	// leaving is set if a dry run has found the live object being deleted.
	leaving bool
	// written says that this restore, or one that died, made the live object; exact, that nothing changed it on the way.
	written, exact bool
	// unlinked says that the live object may lack some of its owners.
	unlinked bool
}

// plan reads and verifies the whole backup, and works out what each object becomes.
func (r *restoring) plan(ctx context.Context) (err error) {
	if r.Impersonate != nil {
		if r.impersonator, err = newImpersonator(r.engine.Cluster()); err != nil {
			return err
		}
	}
	if err := r.view(ctx, func(s state) error { return r.readBackup(ctx, s) }); err != nil {
		return err
	}
	for _, missing := range r.reader.state.Missing {
		r.warn(ctx, "the backup is partial: %s", missing)
	}
	r.addNamespaces()
	slices.SortStableFunc(r.items, func(a, b *item) int { return cmp.Compare(engine.TierOf(a.Ref), engine.TierOf(b.Ref)) })
	_, err = r.engine.Cluster().Discover(ctx)
	return err
}

func (r *restoring) readBackup(ctx context.Context, s state) (err error) {
	r.items, r.releases = nil, nil
	r.byUID, r.byRef, r.kinds, r.apis = map[types.UID]*item{}, map[kube.Ref]*item{}, map[kube.Ref]*item{}, map[string]*item{}
	if r.reader, err = r.open(ctx, s); err != nil {
		return err
	}
	saved, err := r.readReleases(ctx, s)
	if err != nil {
		return err
	}
	holders := map[release.Key]*heldRelease{}
	if !r.SkipReleases {
		target := func(s engine.SavedRelease) release.Key {
			return release.Key{Namespace: r.mapping.namespace(s.Key.Namespace), Name: s.Key.Name}
		}
		// Two restores that lock in the same order cannot wait for each other.
		slices.SortFunc(saved, func(a, b engine.SavedRelease) int { return compareKeys(target(a), target(b)) })
		for i, rel := range saved {
			if i > 0 && target(rel) == target(saved[i-1]) {
				return engine.Invalid("the namespace mapping makes one release of %s and %s", saved[i-1].Key, rel.Key)
			}
			holders[rel.Key] = &heldRelease{saved: rel}
			r.releases = append(r.releases, holders[rel.Key])
		}
	}
	return r.reader.each(ctx, func(position int, obj *unstructured.Unstructured) error {
		if r.Filter == nil || r.Filter(kube.RefOf(obj)) {
			r.items = append(r.items, r.newItem(position, obj, holders))
		}
		return nil
	})
}

func (r *restoring) newItem(position int, obj *unstructured.Unstructured, holders map[release.Key]*heldRelease) *item {
	it := &item{position: position, owners: obj.GetOwnerReferences()}
	it.Saved, it.Ref = kube.RefOf(obj), r.mapping.Ref(kube.RefOf(obj))
	it.wasReady = len(at(obj.Object, "status")) > 0 && !is(it.Saved, groupBatch, kindJob) && !is(it.Saved, "", kindNamespace) &&
		wait.Default(obj).State == wait.Ready
	uid := obj.GetUID()
	if it.Reason = r.enlist(it, obj, holders); it.Reason != "" {
		it.Outcome = Skipped
		return it
	}
	err := r.prepare(it, obj)
	if err == nil {
		it.Ref, it.version = kube.RefOf(obj), obj.GroupVersionKind().Version
		if twin := r.byRef[it.Ref]; twin != nil {
			err = engine.Invalid("%s and %s would both become it", twin.Saved, it.Saved)
		}
	}
	if uid != "" {
		r.byUID[uid] = it
	}
	if err != nil {
		it.fail(obj, err)
		return it
	}
	switch r.byRef[it.Ref] = it; {
	case is(it.Ref, groupExtensions, kindCRD):
		r.kinds[kube.Ref{Group: text(obj.Object, "spec", "group"), Kind: text(obj.Object, "spec", "names", "kind")}] = it
	case is(it.Ref, groupRegistration, kindAPIService):
		r.apis[text(obj.Object, "spec", "group")] = it
	}
	return it
}

// enlist finds the release that an object is part of, and returns why the object is skipped, if it is.
func (r *restoring) enlist(it *item, obj *unstructured.Unstructured, holders map[release.Key]*heldRelease) string {
	candidates := r.releases
	if key, held := holderOf(obj); held {
		candidates = []*heldRelease{holders[key]}
	}
	reason := skipReason(obj)
	for _, h := range candidates {
		if h == nil {
			continue
		}
		entry, has := h.saved.Inventory.Entries[it.Saved]
		if _, held := holderOf(obj); !has || (!held && entry.UID != string(obj.GetUID())) {
			continue
		}
		it.release, it.saved = h, metadataOf(obj)
		switch runs := is(it.Saved, groupBatch, kindJob) || is(it.Saved, "", kindPod); {
		case entry.Hook && runs:
			return "it is a hook, and is not run again"
		case reason == reasonFinished && is(it.Saved, groupBatch, kindJob) && at(obj.Object, "spec")["ttlSecondsAfterFinished"] == nil:
			it.finished = true // were it absent, the next upgrade would run it
			return ""
		case reason == reasonController: // a Lease, say, that the manifest ships and a controller has taken
			return ""
		}
	}
	return reason
}

func metadataOf(obj *unstructured.Unstructured) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(), Labels: obj.GetLabels(), ManagedFields: obj.GetManagedFields(),
	}}
}

// prepare turns a saved object, in place, into the one to write.
func (r *restoring) prepare(it *item, obj *unstructured.Unstructured) error {
	clean(obj, r.RestoreStatus)
	if it.position < 0 {
		return nil
	}
	moved := r.mapping.Object(obj.Object)
	it.exact = !moved && len(r.Transformers) == 0 && r.Impersonate == nil && !r.reader.state.Imported
	object := manifest.Object{Unstructured: obj}
	for _, transform := range r.Transformers {
		if err := transform(&object); err != nil {
			return errors.WithMessage(err, "transforming it")
		}
		if object.Unstructured == nil {
			return engine.Invalid("a transformer has left no object")
		}
	}
	if len(r.Transformers) > 0 {
		// A transformer may have set an int or a []string, on which copying the object would panic.
		data, err := json.Marshal(object.Object)
		if obj.Object = nil; err != nil || kjson.Unmarshal(data, &obj.Object) != nil { // the cause could quote a Secret
			return engine.Invalid("a transformer has left a value that cannot be written as JSON")
		}
	}
	if obj.GroupVersionKind().Version == "" {
		return engine.Invalid("it has no valid apiVersion")
	}
	return checkRef(kube.RefOf(obj))
}

// addNamespaces adds an item for each namespace that is needed and that the backup lacks.
func (r *restoring) addNamespaces() {
	needed := map[string]bool{}
	for _, it := range r.items {
		needed[it.Ref.Namespace] = needed[it.Ref.Namespace] || it.Outcome == ""
	}
	for _, h := range r.releases {
		needed[r.mapping.namespace(h.saved.Key.Namespace)] = true
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		if ref := namespaceRef(name); name != "" && needed[name] && r.byRef[ref] == nil {
			r.byRef[ref] = &item{ObjectResult: ObjectResult{Ref: ref}, position: -1, version: "v1"}
			r.items = append(r.items, r.byRef[ref])
		}
	}
}

// createNamespaces writes the namespaces that are absent or on their way out, and leaves the others for their turn.
func (r *restoring) createNamespaces(ctx context.Context) error {
	all := r.where(func(it *item) bool { return is(it.Ref, "", kindNamespace) && it.Outcome == "" })
	err := engine.Each(ctx, r.engine, all, func(it *item) error {
		live, err := engine.Call(ctx, r.engine, func() (*metav1.PartialObjectMetadata, error) {
			return r.engine.Cluster().Metadata().Resource(namespaces()).Get(ctx, it.Ref.Name, metav1.GetOptions{})
		})
		switch {
		case apierrors.IsForbidden(err): // a caller with rights inside it only
			r.conclude(ctx, it, Skipped, "it cannot be read, and is taken to exist")
		case apierrors.IsNotFound(err):
			it.absent = true
		case err != nil:
			return errors.Wrapf(err, "reading namespace %s", it.Ref.Name)
		case live.DeletionTimestamp != nil:
		case it.position < 0:
			it.Outcome = Unchanged
		default:
			it.UID = live.UID
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.write(ctx, slices.DeleteFunc(all, func(it *item) bool { return it.Outcome != "" || it.UID != "" }), false)
}

// survey finds out with one list, where that is cheaper than a request each, which objects of a batch are absent.
func (r *restoring) survey(ctx context.Context, batch []*item) error {
	groups := map[kube.Ref][]*item{}
	for _, it := range batch {
		groups[groupOf(it.Ref)] = append(groups[groupOf(it.Ref)], it)
	}
	_ = engine.Each(ctx, r.engine, slices.Collect(maps.Values(groups)), func(group []*item) error {
		first := group[0]
		if len(group) <= fewObjects || r.apis[first.Ref.Group] != nil {
			return nil
		}
		resource, err := r.engine.Cluster().Resource(ctx, first.Ref.GroupKind(), first.version)
		if err != nil {
			return err
		}
		present := map[*item]bool{}
		err = r.engine.EachMeta(ctx, resource, first.Ref.Namespace, func(live *metav1.PartialObjectMetadata) {
			ref := first.Ref
			ref.Name = live.Name
			present[r.byRef[ref]] = true
		})
		for _, it := range group {
			it.absent = err == nil && !present[it]
		}
		return err
	}) // each object meets any failure again
	return context.Cause(ctx)
}

func kindOf(gk schema.GroupKind) kube.Ref { return kube.Ref{Group: gk.Group, Kind: gk.Kind} }
