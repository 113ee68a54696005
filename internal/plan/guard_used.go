package plan

import (
	"context"
	"slices"
	"strings"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/builtin"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

// spareUsedClaims keeps a purge from the claims of a workload that stays. It goes by workloads, and only by those pods
// that have none of a built-in kind, since the pods of what was just uninstalled may linger.
func (d *draft) spareUsedClaims(ctx context.Context, api apiserver.Client) error {
	namespaces := map[string][]*step{}
	for _, s := range Filter(d.dropped, func(s *step) bool { return s.Is(object.Claim) && s.Live != nil && d.Purged[s.Live.UID] }) {
		namespaces[s.Ref.Namespace] = append(namespaces[s.Ref.Namespace], s)
	}
	for namespace, claims := range namespaces {
		for _, kind := range []string{"StatefulSet.apps", "Deployment.apps", "DaemonSet.apps", "CronJob.batch", object.Pod} {
			resource, err := api.Served(schema.ParseGroupKind(kind), "")
			if err == nil {
				err = api.Each(ctx, resource, namespace, func(user *unstructured.Unstructured) {
					owner := metav1.GetControllerOf(user)
					covered := kind == object.Pod && owner != nil && builtin.Group(schema.FromAPIVersionAndKind(owner.APIVersion, "").Group)
					for _, c := range claims {
						if !covered && !d.Purged[user.GetUID()] && user.GetDeletionTimestamp() == nil && usesClaim(user, c.Ref.Name) {
							c.shield("%s uses it", kube.RefOf(user))
						}
					}
				})
			}
			if err != nil && !apierrors.IsForbidden(err) {
				return errors.Wrap(err, "looking for what uses the claims")
			}
			for _, c := range Filter(claims, func(*step) bool { return err != nil }) {
				c.shield("one of the %s may use it, which cannot be listed", resource.Resource)
			}
		}
	}
	return nil
}

func usesClaim(user *unstructured.Unstructured, name string) bool {
	template, named := strings.CutSuffix(strings.TrimRight(name, "0123456789"), "-"+user.GetName()+"-")
	return (named && claimTemplates(user.Object)[template] != nil) || slices.ContainsFunc(fields.Items(podspec.Spec(user.Object), "volumes"), func(v fields.Tree) bool {
		return fields.Text(v, "persistentVolumeClaim", "claimName") == name
	})
}
