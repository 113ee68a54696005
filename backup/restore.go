package backup

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// Restore brings back the backup's objects and releases. It verifies the whole backup before the first write,
// makes the namespaces that are missing, writes in dependency order, and links objects to their restored owners.
// Unless davit.WithWait says otherwise, it then waits for those that were ready when they were saved.
//
// An object that fails does not stop the rest. The report has an outcome for each, and comes with an error too,
// unless the backup could not be read. Restore deletes nothing, and after a crash is simply run again.
// With davit.WithDryRun the server judges each object, and nothing changes.
func (b *Backup) Restore(ctx context.Context, opts ...RestoreOption) (*Report, error) {
	s := opt.With(b.settings, opts...)
	r := &restoring{Backup: b, Reporter: engine.NewReporter(b.key, release.OperationRestore, &s), Settings: &s, mapping: s.NamespaceMap}
	if err := b.bounded(ctx, &s, r.plan); err != nil {
		return nil, r.Finish(ctx, errors.WithMessagef(err, "restore backup %s", b.key))
	}
	r.Mask.Learn(func() tree { return r.secrets(ctx) })
	err := r.execute(ctx)
	if err == nil {
		err = r.awaitReady(ctx)
	}
	report, failures := r.report()
	err = stderrors.Join(b.explain(ctx, r.reader, err), failures)
	return report, r.Finish(ctx, errors.WithMessagef(err, "restore backup %s", b.key))
}

// restoring is one call of Restore.
type restoring struct {
	*Backup
	*engine.Reporter
	*opt.Settings
	mapping      mapping
	impersonator *impersonator

	reader *reader
	// items are in the order of restoring.
	items    []*item
	byUID    map[types.UID]*item
	byRef    map[kube.Ref]*item
	releases []*heldRelease
	// kinds maps the kinds that the backup's CRDs define, and apis the groups that its API services serve, to those.
	kinds map[kube.Ref]*item
	apis  map[string]*item
	// began is when the current batch did.
	began time.Time
	// strangers caches the owners that are looked for in the cluster.
	strangers sync.Map

	mu       sync.Mutex
	warnings []string
}

// heldRelease is a saved release, and once it is locked, its restoration.
type heldRelease struct {
	saved engine.SavedRelease
	*engine.Restoration
	recorded bool
}

func (r *restoring) warn(ctx context.Context, format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	r.mu.Lock()
	r.warnings = append(r.warnings, warning)
	r.mu.Unlock()
	r.Emit(ctx, release.Event{Type: release.EventWarning, Message: warning})
}

// execute returns only what ends the restore. The objects' own failures are in their items.
func (r *restoring) execute(ctx context.Context) (err error) {
	r.Emit(ctx, release.Event{Type: release.EventPlanned, Message: fmt.Sprintf("%d objects and %d releases", len(r.items), len(r.releases))})
	// A release's lock may have to live in one of these.
	if err := r.bounded(ctx, r.Settings, r.createNamespaces); err != nil {
		return err
	}
	for _, h := range r.releases {
		if h.Restoration, err = r.engine.BeginRestore(ctx, h.saved, r.mapping, *r.Settings); err != nil {
			return errors.WithMessagef(err, "release %s", h.saved.Key)
		}
		defer func() { err = stderrors.Join(err, h.Close(ctx)) }()
		var unguard context.CancelFunc
		ctx, unguard = h.Guard(ctx)
		defer unguard()
	}
	work, cancel := engine.WithTimeout(ctx, r.Timeout)
	defer cancel()
	for _, h := range r.releases {
		if err = errors.WithMessagef(h.RecordIntent(work), "release %s", h.Key()); err != nil {
			break
		}
		h.recorded = true
	}
	if err == nil {
		err = r.writeAll(work)
	}
	for _, h := range r.releases {
		if h.recorded && h.Lock().Lost() == nil {
			err = stderrors.Join(err, r.commit(ctx, h))
		}
	}
	return err
}

func (r *restoring) writeAll(ctx context.Context) error {
	for tier := range engine.TierCount {
		// Once admission webhooks are back, nothing gets past them until their pods are ready.
		if tier == engine.TierWebhooks {
			if err := r.linkOwners(ctx, false); err != nil {
				return err
			}
		}
		batch := r.where(func(it *item) bool { return it.Outcome == "" && engine.TierOf(it.Ref) == tier })
		if err := r.survey(ctx, batch); err != nil {
			return err
		}
		if err := r.write(ctx, batch, false); err != nil {
			return err
		}
		if err := r.awaitKinds(ctx, batch); err != nil {
			return err
		}
	}
	for tier := range engine.TierCount {
		if err := r.write(ctx, r.where(func(it *item) bool { return it.Outcome == "" && engine.TierOf(it.Ref) == tier }), true); err != nil {
			return err
		}
	}
	return r.linkOwners(ctx, true)
}

func (r *restoring) where(keep func(*item) bool) []*item {
	return slices.DeleteFunc(slices.Clone(r.items), func(it *item) bool { return !keep(it) })
}

// write streams a batch from the backup to the workers. Unless insist is set, an object that has to wait for one
// of the backup's own servers is left without an outcome.
func (r *restoring) write(ctx context.Context, batch []*item, insist bool) (err error) {
	r.began = time.Now()
	var reading sync.Mutex
	rest := batch
	// Each worker takes the next object, whichever it was started for, since the backup is read from front to back.
	next := func() (it *item, obj *unstructured.Unstructured) {
		reading.Lock()
		defer reading.Unlock()
		if it, rest = rest[0], rest[1:]; it.position < 0 {
			return it, bareNamespace(it.Ref.Name)
		}
		if err == nil {
			obj, err = r.reader.object(ctx, it.position)
		}
		return it, obj
	}
	_ = engine.Each(ctx, r.engine, batch, func(*item) error {
		switch it, obj := next(); {
		case obj == nil:
		case it.release != nil && it.release.Restoration != nil && it.release.Course == engine.CourseLeave:
			r.conclude(ctx, it, Skipped, "its release is left alone")
		default:
			r.restoreObject(ctx, it, obj, insist)
		}
		return nil
	}) // failures are in the items
	return cmp.Or(err, context.Cause(ctx))
}

func bareNamespace(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: tree{"apiVersion": "v1", "kind": kindNamespace, "metadata": tree{"name": name}}}
}

// awaitKinds waits until the CRDs among a batch are established.
func (r *restoring) awaitKinds(ctx context.Context, batch []*item) error {
	var crds []wait.Target
	for _, it := range batch {
		if is(it.Ref, groupExtensions, kindCRD) && it.UID != "" && it.Outcome != Failed && !r.DryRun {
			crds = append(crds, wait.Ref(it.Ref))
		}
	}
	if len(crds) == 0 {
		return nil
	}
	// The objects of a CRD that cannot be established fail one by one.
	if err := wait.New(r.engine.Cluster(), wait.WithFailFast(false)).Ready(ctx, crds...); err != nil && ctx.Err() == nil {
		r.warn(ctx, "%v", err)
	}
	return context.Cause(ctx)
}

func (r *restoring) commit(ctx context.Context, h *heldRelease) error {
	var failure error
	for _, it := range r.where(func(it *item) bool { return it.release == h }) {
		if it.live != nil {
			h.Note(it.Saved, it.saved, it.live, it.written, it.written && it.exact)
		}
		if failure == nil && (it.Outcome == Failed || it.Outcome == "") {
			failure = errors.Errorf("%s was not restored", it.Ref)
		}
	}
	if extra := h.Extra(); extra > 0 && h.Course == engine.CourseRevise {
		r.warn(ctx, "release %s has %d objects that the saved one had not: its next upgrade prunes them", h.Key(), extra)
	}
	return errors.WithMessagef(h.Commit(ctx, failure), "release %s", h.Key())
}

func (r *restoring) awaitReady(ctx context.Context) error {
	var targets []wait.Target
	for _, it := range r.items {
		if it.Outcome == Failed { // what depends on it may never be ready
			return nil
		}
		if it.wasReady && it.UID != "" && it.Outcome != Differs && it.Outcome != Skipped {
			targets = append(targets, wait.Ref(it.Ref))
		}
	}
	if !r.Wait || r.DryRun || len(targets) == 0 {
		return nil
	}
	r.Emit(ctx, release.Event{Type: release.EventApplied})
	ctx, cancel := engine.WithTimeout(ctx, r.Timeout)
	defer cancel()
	return r.Waiter(ctx, r.engine.Cluster()).Ready(ctx, targets...)
}

// secrets returns the values of all saved Secrets as one Secret. It is called only if something is to be masked,
// which may be because ctx has ended.
func (r *restoring) secrets(ctx context.Context) tree {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTime)
	defer cancel()
	own, data := &reader{backup: r.Backup, state: r.reader.state, index: r.reader.index}, tree{}
	for position, ref := range own.index {
		if !is(ref, "", kindSecret) {
			continue
		}
		obj, err := own.object(ctx, position)
		if err != nil {
			break
		}
		for _, value := range at(obj.Object, "data") {
			data[fmt.Sprint(len(data))] = value
		}
	}
	return tree{"data": data}
}

func (r *restoring) report() (*Report, error) {
	report := &Report{Objects: make([]ObjectResult, 0, len(r.items)), Warnings: r.warnings}
	var failures []error
	for _, it := range r.items {
		switch {
		case it.Outcome == "":
			it.Outcome, it.Reason, it.Err = Failed, errNotReached.Error(), errNotReached
		case it.Err != nil:
			failures = append(failures, &release.ObjectError{Ref: it.Ref, Err: it.Err})
		case it.position < 0 && it.Outcome != Created:
			continue
		}
		report.Objects = append(report.Objects, it.ObjectResult)
	}
	for _, h := range r.releases {
		result := ReleaseResult{Outcome: Failed, Reason: errNotReached.Error()}
		result.Namespace, result.Name = r.mapping.namespace(h.saved.Key.Namespace), h.saved.Key.Name
		if h.recorded {
			result.Revision, result.Reason = h.Revision(), h.Reason
			result.Outcome = map[engine.Course]Outcome{
				engine.CourseBringBack: Created, engine.CourseMend: Unchanged, engine.CourseRevise: Updated, engine.CourseLeave: Differs,
			}[h.Course]
		}
		report.Releases = append(report.Releases, result)
	}
	return report, stderrors.Join(failures...)
}

var errNotReached = errors.New("the restore ended before it was reached")
