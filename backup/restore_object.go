package backup

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/internal/mask"
	"github.com/davit/davit/internal/retry"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const (
	// settleTime is how long the server's caches and controllers may take to act on a write that another depends on.
	settleTime = 10 * time.Second
	// graceTime, from the start of a batch, is for rights and kinds that were made just before it.
	graceTime = 2 * time.Second
)

// placing is one object on its way into the cluster.
type placing struct {
	*restoring
	it *item
	// saved is the object as the backup has it, and want as it is to be written.
	saved, want *unstructured.Unstructured
	// own acts as the client's user, and user as the one whom the object is written as.
	own, user dynamic.ResourceInterface
	as        dynamic.Interface

	outcome Outcome
	reason  string
}

func (it *item) fail(obj *unstructured.Unstructured, err error) {
	if obj != nil && is(it.Ref, "", kindSecret) { // a transformer may have given it values that the backup lacks
		var own mask.Masker
		own.Learn(func() tree { return obj.Object })
		err = own.Error(err)
	}
	it.Outcome, it.Err, it.Reason = Failed, err, err.Error()
}

func (r *restoring) conclude(ctx context.Context, it *item, outcome Outcome, reason string) {
	it.Outcome, it.Reason = outcome, reason
	actions := map[Outcome]release.Action{Created: release.ActionCreate, Updated: release.ActionUpdate, Unchanged: release.ActionUnchanged}
	event := release.Event{Type: release.EventObject, Ref: it.Ref, Action: actions[outcome], Message: reason}
	if event.Action == "" {
		event.Action = release.ActionKeep
	}
	r.Emit(ctx, event)
}

func (r *restoring) concludeFailed(ctx context.Context, it *item, obj *unstructured.Unstructured, err error) {
	it.fail(obj, engine.Classify(r.Mask.Error(err)))
	r.Emit(ctx, release.Event{Type: release.EventWarning, Ref: it.Ref, Message: "it is not restored", Err: it.Err})
}

// restoreObject gives an item its outcome, unless it has to wait and insist is not set, or the restore has ended.
func (r *restoring) restoreObject(ctx context.Context, it *item, saved *unstructured.Unstructured, insist bool) {
	p := &placing{restoring: r, it: it, saved: saved, want: saved.DeepCopy()}
	err := p.prepare()
	if err == nil {
		began := time.Now()
		again := func(err error) bool {
			return !r.DryRun && (p.settling(err, time.Since(began)) || (insist && r.awaitsOwnServer(it, err)))
		}
		err = retry.While(ctx, again, func() error { return p.place(ctx) })
	}
	switch excuse := p.excuse(err); {
	case err == nil:
		r.conclude(ctx, it, p.outcome, p.reason)
	case excuse != "":
		r.conclude(ctx, it, Created, "unverified: "+excuse)
	case !insist && r.awaitsOwnServer(it, err):
	case ctx.Err() != nil && !r.awaitsOwnServer(it, err): // the restore's own error says why
	default:
		r.concludeFailed(ctx, it, p.want, err)
	}
}

func (p *placing) prepare() error {
	if err := p.restoring.prepare(p.it, p.want); err != nil {
		return err
	}
	p.as = p.engine.Cluster().Dynamic()
	if p.Impersonate != nil && p.it.position >= 0 {
		user, err := p.Impersonate(p.want)
		if err == nil && user.UserName != "" {
			p.as, err = p.impersonator.as(user)
		}
		if err != nil {
			return errors.WithMessage(err, "choosing its user")
		}
	}
	if kube.RefOf(p.want) != p.it.Ref {
		return engine.Invalid("it has become %s this time: a transformer must give the same result for the same object", kube.RefOf(p.want))
	}
	return nil
}

// settling reports whether a failure may come from the cluster's not having caught up with the restore.
func (p *placing) settling(err error, since time.Duration) bool {
	if since > settleTime {
		return false
	}
	message := err.Error()
	crd := p.kinds[kindOf(p.it.Ref.GroupKind())]
	switch {
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return true
	case errors.Is(err, kube.ErrNotServed) && time.Since(p.began) < graceTime && p.apis[p.it.Ref.Group] == nil:
		return true
	case apierrors.IsForbidden(err):
		return strings.Contains(message, "status unknown for quota") || strings.Contains(message, "looking up service account") ||
			(p.Impersonate != nil && time.Since(p.began) < graceTime)
	}
	return crd != nil && crd.written && (errors.Is(err, kube.ErrNotServed) || apierrors.IsNotFound(err) || errors.Is(err, engine.ErrNoPath) || apierrors.IsMethodNotSupported(err))
}

// awaitsOwnServer reports whether a failure lasts until a webhook or an API server from the backup is up.
func (r *restoring) awaitsOwnServer(it *item, err error) bool {
	if err == nil {
		return false
	}
	if api := r.apis[it.Ref.Group]; api != nil && !engine.BuiltIn(it.Ref.Group) && it.resource.Resource == "" {
		return true
	}
	message := err.Error()
	if !strings.Contains(message, "failed calling webhook") && !strings.Contains(message, "conversion webhook for") {
		return false
	}
	service := regexp.MustCompile(`https://([a-z0-9-]+)\.([a-z0-9-]+)\.svc`).FindStringSubmatch(message)
	return service != nil && r.byRef[kube.Ref{Kind: kindService, Namespace: service[2], Name: service[1]}] != nil
}

// excuse says why a dry run's failure would not hold in a real restore, or returns "".
func (p *placing) excuse(err error) string {
	if err == nil || !p.DryRun {
		return ""
	}
	// Only items of earlier tiers are looked at, which no longer change.
	arrives := func(it *item) bool {
		return it != nil && engine.TierOf(it.Ref) < engine.TierOf(p.it.Ref) && it.Outcome == Created
	}
	message := err.Error()
	missing := apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && strings.Contains(message, "not found"))
	switch {
	case errors.Is(err, kube.ErrNotServed) && arrives(p.kinds[kindOf(p.it.Ref.GroupKind())]):
		return "its CRD is restored first"
	case missing && arrives(p.byRef[namespaceRef(p.it.Ref.Namespace)]):
		return "its namespace is made first"
	case p.awaitsOwnServer(p.it, err):
		return "the server that would judge it is restored too"
	case missing && is(p.it.Ref, "", kindPod) && arrives(p.byRef[kube.Ref{Kind: kindAccount, Namespace: p.it.Ref.Namespace, Name: text(p.want.Object, "spec", "serviceAccountName")}]):
		return "its account is restored first"
	case missing && text(p.want.Object, "roleRef", "name") != "":
		role := kube.Ref{Group: p.it.Ref.Group, Kind: text(p.want.Object, "roleRef", "kind"), Name: text(p.want.Object, "roleRef", "name")}
		if role.Kind == "Role" {
			role.Namespace = p.it.Ref.Namespace
		}
		if arrives(p.byRef[role]) {
			return "its role is restored first"
		}
	}
	return ""
}

// place is one try at an object. It starts from what the cluster has, so it can follow any try that got half way.
func (p *placing) place(ctx context.Context) (err error) {
	it := p.it
	// These are of an earlier tier. What is in them goes with them, and until then nothing can be added.
	for _, container := range []*item{p.byRef[namespaceRef(it.Ref.Namespace)], p.kinds[kindOf(it.Ref.GroupKind())]} {
		if container != nil && container.leaving {
			p.outcome, p.reason = Created, "unverified: "+container.Ref.String()+" is being deleted, and is made anew first"
			return nil
		}
	}
	if it.resource, err = p.engine.Cluster().Resource(ctx, it.Ref.GroupKind(), it.version); err != nil {
		return err
	}
	if it.resource.Namespaced != (it.Ref.Namespace != "") {
		return engine.Invalid("its kind is of another scope in this cluster")
	}
	p.own = p.engine.Cluster().Dynamic().Resource(it.resource.GroupVersionResource).Namespace(it.Ref.Namespace)
	p.user = p.as.Resource(it.resource.GroupVersionResource).Namespace(it.Ref.Namespace)
	var live *unstructured.Unstructured
	if !it.absent {
		if live, err = p.get(ctx); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	switch it.absent = false; {
	case live == nil:
		live, err = p.create(ctx)
	case live.GetDeletionTimestamp() == nil:
		live, err = p.meet(ctx, live)
	case p.DryRun:
		p.outcome, p.reason, it.leaving = Created, "unverified: it is being deleted, which is awaited first", true
		return nil
	default:
		if err := p.Waiter(ctx, p.engine.Cluster()).Gone(ctx, wait.Written(it.Ref, live)); err != nil {
			return err
		}
		return p.place(ctx)
	}
	if err != nil || (p.DryRun && p.outcome == Created) {
		return err
	}
	if it.UID = live.GetUID(); p.DryRun {
		return nil
	}
	return p.complete(ctx, live)
}

func (p *placing) get(ctx context.Context) (*unstructured.Unstructured, error) {
	return engine.Call(ctx, p.engine, func() (*unstructured.Unstructured, error) { return p.own.Get(ctx, p.it.Ref.Name, metav1.GetOptions{}) })
}

// send makes a request that changes the cluster, each time only if the object's release is still ours to change.
func (p *placing) send(ctx context.Context, request func(context.Context) (*unstructured.Unstructured, error)) (*unstructured.Unstructured, error) {
	var lock *record.Lock[record.Release]
	if h := p.it.release; h != nil && h.Restoration != nil {
		lock = h.Lock()
	}
	return engine.Call(ctx, p.engine, func() (*unstructured.Unstructured, error) { return record.Fenced(ctx, lock, request) })
}

func dryRun(on bool) []string {
	if on {
		return []string{metav1.DryRunAll}
	}
	return nil
}

func (p *placing) create(ctx context.Context) (*unstructured.Unstructured, error) {
	body := p.want.DeepCopy()
	if p.it.finished {
		_ = unstructured.SetNestedField(body.Object, true, "spec", "suspend") // the server refuses a Job without a spec
	}
	if owners := p.earlierOwners(p.it); len(owners) > 0 {
		body.SetOwnerReferences(owners)
	}
	p.it.unlinked = len(body.GetOwnerReferences()) < len(p.it.owners)
	if is(p.it.Ref, "", kindClaim) {
		if err := p.reclaimVolume(ctx, body); err != nil {
			return nil, err
		}
	}
	// Strict, since a field that the server dropped in silence would be lost.
	options := metav1.CreateOptions{FieldManager: engine.ManagerRestore, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun(p.DryRun)}
	live, err := p.send(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) { return p.user.Create(ctx, body, options) })
	if err == nil {
		p.outcome, p.it.written = Created, !p.DryRun
	}
	return live, err
}
