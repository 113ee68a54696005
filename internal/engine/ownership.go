package engine

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/pkg/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

const (
	helmHookAnnotation      = "helm.sh/hook"
	helmNameAnnotation      = "meta.helm.sh/release-name"
	helmNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// identity is what tells a release's objects from everybody else's.
type identity struct {
	key release.Key
	// manager is the client's field manager, and former the recorded one if that differs.
	manager, former string
}

// rival returns the other release whose labels are on the object, if any.
func (id identity) rival(live *meta) (release.Key, bool) {
	name, labelled := live.Labels[release.LabelName]
	owner := release.Key{Name: name, Namespace: cmp.Or(live.Labels[release.LabelNamespace], id.key.Namespace)}
	return owner, labelled && owner != id.key
}

// owns reports whether an object is the release's. Labels alone do not prove it, since operators copy them.
func (id identity) owns(live *meta, recordedUID string) bool {
	if _, taken := id.rival(live); taken {
		return false
	}
	if string(live.UID) == recordedUID {
		return true
	}
	applied := fields.Applied(live.ManagedFields, id.manager) != nil || fields.Applied(live.ManagedFields, id.former) != nil
	return applied && live.Labels[release.LabelName] == id.key.Name && live.Labels[release.LabelNamespace] == id.key.Namespace
}

// fingerprint changes whenever someone touches a field that we applied, since that takes the field from our
// managedFields entry. It is empty if there is no such entry to go by.
func (id identity) fingerprint(live *meta) string {
	entry := fields.Applied(live.ManagedFields, id.manager)
	if entry == nil || entry.Time == nil || live.DeletionTimestamp != nil {
		return ""
	}
	return digest(append(fmt.Appendf(nil, "%s %s %s %d ", live.UID, live.Labels[release.LabelName],
		live.Labels[release.LabelNamespace], entry.Time.Unix()), fields.Raw(entry)...))
}

const thisRelease = "this release"

// whose names the release, controller or tool that an object is of.
func (id identity) whose(live *meta) string {
	holder := id.holder(live)
	if id.owns(live, "") {
		return thisRelease
	} else if name, ok := strings.CutPrefix(holder, "belongs to "); ok {
		return name
	} else if name, ok := strings.CutPrefix(holder, "is managed by "); ok {
		return name
	}
	return "an unknown owner"
}

// holder says who an object that is not ours belongs to.
func (id identity) holder(live *meta) string {
	if owner, taken := id.rival(live); taken {
		return "belongs to release " + owner.String()
	}
	if name := live.Annotations[helmNameAnnotation]; name != "" {
		return fmt.Sprintf("belongs to Helm release %s/%s", live.Annotations[helmNamespaceAnnotation], name)
	}
	if controller := metav1.GetControllerOfNoCopy(live); controller != nil {
		return fmt.Sprintf("belongs to %s %s", controller.Kind, controller.Name)
	}
	if len(live.ManagedFields) > 0 {
		return "is managed by " + live.ManagedFields[0].Manager
	}
	return "was not made by this release"
}

// mayAdopt returns nil if the policy lets the release take an object that is not its own.
func (id identity) mayAdopt(s *step, policy release.Adoption) error {
	_, taken := id.rival(s.live)
	// The cluster makes this account in every namespace, often before the manifest's can be applied.
	automatic := is(s.Ref, kindAccount) && s.Ref.Name == "default"
	if policy == release.AdoptAll || (!taken && (policy == release.AdoptUnowned || automatic)) {
		return nil
	}
	remedy := "allow the adoption of unowned objects"
	if taken {
		remedy = "allow the adoption of all objects"
	}
	return Tag(release.ErrOwnership, errors.Errorf("it exists and %s: rename it, or %s", id.holder(s.live), remedy))
}

// keepMark returns the label or annotation among marks that forbids deletion, in any tool's spelling.
func keepMark(marks map[string]string) string {
	for _, mark := range [][2]string{
		{manifest.AnnotationPrune, "keep"},
		{"helm.sh/resource-policy", "keep"},
		{"action.timoni.sh/prune", "disabled"},
		{"kustomize.toolkit.fluxcd.io/prune", "disabled"},
		{"argocd.argoproj.io/sync-options", "prune=false"},
		{"argocd.argoproj.io/sync-options", "delete=false"},
		{"kapp.k14s.io/delete-strategy", "orphan"},
		{"cli-utils.sigs.k8s.io/on-remove", "keep"},
		{"client.lifecycle.config.k8s.io/deletion", "detach"},
	} {
		for word := range strings.SplitSeq(marks[mark[0]], ",") {
			if strings.EqualFold(strings.TrimSpace(word), mark[1]) {
				return mark[0]
			}
		}
	}
	return ""
}
