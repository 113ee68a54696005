package plan

import (
	"cmp"
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/kube"
)

// Excuse returns why a dry run's refusal of an object may not hold once the arrivals have been written, or "".
func Excuse(ref kube.Ref, wanted fields.Tree, verdict error, arrivals object.Set) string {
	refusal, namespace := apiserver.RefusalOf(verdict), arrivals[object.NamespaceRef(ref.Namespace)]
	switch {
	case namespace && apierrors.IsConflict(verdict):
		return "its namespace is replaced in this run"
	case namespace && (refusal.Missing || refusal.Cause == apiserver.ByNamespace):
		return "its namespace arrives or changes in this run"
	case object.IsBinding(ref) && (refusal.Missing || apierrors.IsForbidden(verdict)) && arrivals[object.RoleOf(ref, wanted)]:
		return "its role arrives or changes in this run"
	case refusal.Cause == apiserver.NoDryRun:
		return "an admission webhook does not take dry runs"
	}
	for _, by := range refusal.By {
		for other := range arrivals {
			if other != ref && object.Is(other, by.Kind) && cmp.Or(by.Name, other.Name) == other.Name && (other.Namespace == "" || other.Namespace == ref.Namespace) {
				return other.String() + " arrives or changes in this run"
			}
		}
	}
	return ""
}

// excuse adds what only holds for a release.
func (j *judge) excuse(ctx context.Context, s *step, verdict error, webhooks *Webhooks) string {
	switch refusal := apiserver.RefusalOf(verdict); {
	case apierrors.IsConflict(verdict):
		return "it was created or replaced while the plan was made"
	case len(s.Displaces) > 0 && refusal.Cause == apiserver.Allocated:
		return "it takes a port or address from a Service that is deleted first"
	case refusal.Missing && (len(j.pre) > 0 || s.Stage() > 0 || s.Phase != ""):
		return "something is missing that a hook or an earlier stage may supply"
	case webhooks.Block(ctx, verdict):
		return "the release's own webhook does not answer, or changes in this run"
	}
	return ""
}

// Lagging reports whether a refusal may come from the server's not having caught up with what was just written.
// newKind says that the object's CRD is among that.
func Lagging(err error, newKind bool) bool {
	switch cause := apiserver.RefusalOf(err).Cause; {
	case cause == apiserver.Uncounted, cause == apiserver.NoAccount:
		return true
	default:
		return newKind && (cause == apiserver.NoPath || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err))
	}
}

// Webhooks knows the release's own webhooks: the wanted ones, and the live ones, which it reads only when one has
// got in the way.
type Webhooks struct {
	api       apiserver.Client
	rendering *object.Rendering
	objects   []kube.Ref
	arrivals  object.Set

	once sync.Once
	all  []object.Webhook
}

// NewWebhooks returns the webhooks of a release with these wanted and dropped objects.
func NewWebhooks(api apiserver.Client, rendering *object.Rendering, objects []kube.Ref, arrivals object.Set) *Webhooks {
	return &Webhooks{api: api, rendering: rendering, objects: objects, arrivals: arrivals}
}

// Block reports whether err comes from one of them that does not answer, or that denies and is changed by this run.
func (w *Webhooks) Block(ctx context.Context, err error) bool {
	refusal := apiserver.RefusalOf(err)
	if refusal.Webhook == "" || refusal.Cause == apiserver.NoConversion {
		return w.rendering.CRDs[schema.ParseGroupKind(refusal.Webhook)] != nil
	}
	w.once.Do(func() {
		w.all = w.rendering.Webhooks()
		for _, ref := range Filter(w.objects, object.IsWebhookConfig) {
			live, _ := w.api.Whole(ctx, ref, "") // then its refusals are taken at their word
			w.all = append(w.all, object.WebhooksOf(ref, live)...)
		}
	})
	return slices.ContainsFunc(w.all, func(hook object.Webhook) bool {
		return hook.Name == refusal.Webhook && (refusal.Cause == apiserver.NoWebhook ||
			slices.ContainsFunc(append(w.rendering.Backers(hook.Service), hook.Config), func(ref kube.Ref) bool { return w.arrivals[ref] }))
	})
}
