package engine

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

// SavedRelease is a release's records as a backup has them.
type SavedRelease struct {
	Key       release.Key
	History   record.Release
	Inventory record.Inventory
	// Store has the history's blobs, under the key Backup.
	Store  record.Store[record.Release]
	Backup release.Key
}

// Mapping moves a release to other namespaces.
type Mapping interface {
	Ref(kube.Ref) kube.Ref
	// Object changes an object in place, and reports whether it did.
	Object(map[string]any) bool
}

// Course is what a restore does with a release's history.
type Course int

// The courses.
const (
	// CourseBringBack stores the saved history, since there is none.
	CourseBringBack Course = iota
	// CourseMend finds the saved history in place, and so only sees to the objects.
	CourseMend
	// CourseRevise adds the saved release to another history as a new revision.
	CourseRevise
	// CourseLeave touches neither the history nor its objects.
	CourseLeave
)

// Restoration is a release's part in a restore. Like any run it holds the lock, records its intent before the
// objects are written, and commits afterwards. The objects are the caller's to write.
type Restoration struct {
	Course Course
	// Reason says why the course is CourseLeave.
	Reason string

	run     *run
	saved   SavedRelease
	mapping Mapping
	state   record.Release
	// pending is the new revision of CourseRevise.
	pending record.Revision
	// digests are those of the installed revision's objects, if the mapping has changed them.
	digests map[kube.Ref]string

	mu        sync.Mutex
	inventory record.Inventory
	recorded  map[kube.Ref]record.Entry
}

// BeginRestore takes the lock of the release that saved becomes under mapping, and chooses a course.
// A dry run takes no lock. Unless there is an error, the caller must call Close.
func (e *Engine) BeginRestore(ctx context.Context, saved SavedRelease, mapping Mapping, s opt.Settings) (*Restoration, error) {
	key := release.Key{Namespace: mapping.Ref(namespaceRef(saved.Key.Namespace)).Name, Name: saved.Key.Name}
	s.SkipCRDs = false
	r, err := e.newRun(Request{Key: key, Operation: release.OperationRestore, Settings: s})
	if err != nil {
		return nil, err
	}
	head, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	if !r.DryRun {
		if err := r.acquire(ctx, head); err != nil {
			return nil, err
		}
		head = r.lock.Head()
	}
	x := &Restoration{run: r, saved: saved, mapping: mapping, state: head.State}
	if newest := *saved.History.Newest(); newest.Is(release.StatusPending) {
		newest.Status = string(release.StatusInterrupted)
		x.saved.History = saved.History.With(newest)
	}
	x.choose()
	return x, nil
}

func (x *Restoration) choose() {
	newest, current := x.state.Newest(), x.state.Current()
	saved, wanted := x.saved.History.Newest(), x.saved.History.Current()
	restored := newest != nil && wanted != nil && newest.Operation == string(release.OperationRestore) &&
		newest.Annotations[annotationRestoredFrom] == origin(wanted)
	switch {
	case newest == nil:
		x.Course = CourseBringBack
	case newest.Number == saved.Number && newest.Started.Equal(saved.Started) && newest.Status == saved.Status,
		restored && newest.Is(release.StatusDeployed):
		x.Course = CourseMend
	case wanted == nil:
		x.Course, x.Reason = CourseLeave, "it was uninstalled when it was saved, and has another history now"
	case current != nil && !restored && !x.run.Overwrite:
		x.Course, x.Reason = CourseLeave, fmt.Sprintf("it has another history, at revision %d: overwrite to restore it as a new revision", newest.Number)
	case current != nil && current.Owner != "" && current.Owner != wanted.Owner && current.Owner != x.run.Owner && !x.run.OverwriteOwner:
		x.Course, x.Reason = CourseLeave, fmt.Sprintf("it is held by %q now: run as that owner, or overwrite the owner", current.Owner)
	default:
		x.Course, x.pending = CourseRevise, *wanted
		x.pending.Number, x.pending.Status, x.pending.Operation = newest.Number+1, string(release.StatusPending), string(release.OperationRestore)
		x.pending.Started, x.pending.Finished, x.pending.Error, x.pending.RolledBackTo, x.pending.Undo = now(), time.Time{}, "", 0, false
		x.pending.Description = x.run.Description
		x.pending.Annotations = overlay(overlay(maps.Clone(wanted.Annotations), x.run.Annotations), map[string]string{annotationRestoredFrom: origin(wanted)})
	}
}

// annotationRestoredFrom is on the revision that a restore adds, so that repeating the restore adds no other.
const annotationRestoredFrom = "davit.dev/restored-from"

func origin(rev *record.Revision) string {
	return fmt.Sprintf("revision %d of %s", rev.Number, rev.Started.Format("2006-01-02T15:04:05.000Z07:00"))
}

// Key returns the release's key after the mapping.
func (x *Restoration) Key() release.Key { return x.run.key }

// Revision returns the number of the release's newest revision once the restore is done.
func (x *Restoration) Revision() int {
	switch x.Course {
	case CourseBringBack:
		return x.saved.History.Newest().Number
	case CourseRevise:
		return x.pending.Number
	}
	return x.state.Newest().Number
}

// Guard returns a context that also ends when the lock is lost.
func (x *Restoration) Guard(ctx context.Context) (context.Context, context.CancelFunc) {
	if x.run.lock == nil {
		return context.WithCancel(ctx)
	}
	return x.run.lock.Guard(ctx)
}

// Lock returns the release's lock, which is nil in a dry run.
func (x *Restoration) Lock() *record.Lock[record.Release] { return x.run.lock }

// Close frees the lock.
func (x *Restoration) Close(ctx context.Context) (err error) {
	if x.run.lock != nil {
		x.run.release(ctx, &err)
	}
	return err
}

func (x *Restoration) writes() bool { return !x.run.DryRun && x.Course != CourseLeave }

// RecordIntent stores the history, with every saved object in the inventory and in doubt.
func (x *Restoration) RecordIntent(ctx context.Context) (err error) {
	if !x.writes() {
		return nil
	}
	r := x.run
	if x.inventory, _, err = r.readInventory(ctx, r.lock.Head()); err != nil {
		return err
	}
	x.recorded = maps.Clone(x.inventory.Entries)
	switch x.Course {
	case CourseMend:
		return nil
	case CourseBringBack:
		x.state, x.inventory.Values, x.inventory.ValuesOf = x.saved.History, x.saved.Inventory.Values, x.saved.Inventory.ValuesOf
		x.inventory.ValueTypes = x.saved.Inventory.ValueTypes
		if x.state.Revisions, err = x.copyRevisions(ctx, x.saved.History.Revisions...); err != nil {
			return err
		}
	default:
		copied, err := x.copyRevisions(ctx, x.pending)
		if err != nil {
			return err
		}
		x.pending = copied[0]
		x.state = x.state.With(x.pending)
	}
	for ref, entry := range x.saved.Inventory.Entries {
		target := x.mapping.Ref(ref)
		entry.Fingerprint, entry.Digest = "", x.digestOf(target, entry)
		if now, has := x.inventory.Entries[target]; has {
			entry.UID = now.UID
		}
		x.inventory.Entries[target] = entry
	}
	return x.save(ctx)
}

// digestOf returns the digest of the manifest that a saved object was last applied from, as that is after the
// mapping. Where that has changed it, the next run asks the server instead, except for Jobs: in doubt they run again.
func (x *Restoration) digestOf(target kube.Ref, entry record.Entry) string {
	switch {
	case x.digests == nil || entry.Digest == "" || x.digests[target] == entry.Digest:
		return entry.Digest
	case is(target, kindJob):
		return x.digests[target]
	}
	return ""
}

// Note records what has become of one of the release's objects. saved is its metadata in the backup, under ref;
// written says that the restore made live, and exact that it did so from the saved object as it was.
func (x *Restoration) Note(ref kube.Ref, saved, live *metav1.PartialObjectMetadata, written, exact bool) {
	if !x.writes() {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	target := x.mapping.Ref(ref)
	entry, has := x.inventory.Entries[target]
	was := identity{key: x.saved.Key, manager: x.saved.History.Manager}
	is := identity{key: x.run.key, manager: was.manager, former: x.state.Manager}
	if !has || (!written && !is.owns(live, entry.UID)) {
		return
	}
	if written || entry.UID != string(live.UID) {
		entry.UID, entry.Fingerprint = string(live.UID), ""
	}
	// An object that had drifted when it was saved stays in doubt, so that the drift still shows.
	before := x.saved.Inventory.Entries[ref]
	if exact && before.Fingerprint != "" && before.Fingerprint == was.fingerprint(saved) && entry.Digest == before.Digest && x.state.Manager == was.manager {
		entry.Fingerprint = is.fingerprint(live)
	}
	x.inventory.Entries[target] = entry
}

// Commit records the objects that were noted. failure is why any of the release's objects is not restored.
func (x *Restoration) Commit(ctx context.Context, failure error) error {
	if !x.writes() || (x.Course != CourseRevise && maps.Equal(x.recorded, x.inventory.Entries)) {
		return nil
	}
	if x.Course == CourseRevise {
		if failure == nil && !x.saved.History.Current().Good() {
			failure = errors.New("the saved revision had not succeeded either")
		}
		x.pending.Status, x.pending.Finished = string(release.StatusDeployed), now()
		if failure != nil {
			x.pending.Status, x.pending.Error = string(release.StatusFailed), fmt.Sprintf("%.*s", maxErrorText, failure)
		}
		x.state = x.state.With(x.pending)
	}
	ctx, cancel := x.run.lock.Finishing(ctx)
	defer cancel()
	return x.save(ctx)
}

// Extra returns how many objects the release has that the saved one did not. The next upgrade prunes them.
func (x *Restoration) Extra() int {
	extra := maps.Clone(x.inventory.Entries)
	for ref := range x.saved.Inventory.Entries {
		delete(extra, x.mapping.Ref(ref))
	}
	maps.DeleteFunc(extra, func(_ kube.Ref, entry record.Entry) bool { return entry.Home })
	return len(extra)
}

func (x *Restoration) save(ctx context.Context) (err error) {
	if x.state.Inventory, err = record.WriteInventory(ctx, x.run.lock, x.inventory); err != nil {
		return err
	}
	if x.Course == CourseRevise {
		x.state = x.run.trim(x.state)
	}
	x.recorded = maps.Clone(x.inventory.Entries)
	return x.run.lock.Save(ctx, x.state)
}
