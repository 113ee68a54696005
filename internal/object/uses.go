package object

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/errs"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

// annotationConfigHash goes on the pod template of a workload that asks for restart-on-config.
const annotationConfigHash = "checksum.davit.dev/config"

// Use is a pod's reference to a ConfigMap or Secret.
type Use struct {
	Ref kube.Ref
	// Keys are those that it names.
	Keys     []string
	Optional bool
}

// Uses returns the references to ConfigMaps and Secrets in a pod spec's volumes and environment.
func Uses(spec fields.Tree, namespace string) (uses []Use) {
	add := func(kind string, source tree) {
		use := Use{Ref: kube.Ref{Kind: kind, Namespace: namespace, Name: cmp.Or(fields.Text(source, "secretName"), fields.Text(source, "name"))}, Optional: source["optional"] == true}
		for _, item := range append(fields.Items(source, "items"), source) {
			if key := fields.Text(item, "key"); key != "" {
				use.Keys = append(use.Keys, key)
			}
		}
		if use.Ref.Name != "" {
			uses = append(uses, use)
		}
	}
	for _, volume := range fields.Items(spec, "volumes") {
		for _, source := range append(fields.Items(volume, "projected", "sources"), volume) {
			add(ConfigMap, fields.Map(source, "configMap"))
			add(Secret, fields.Map(source, "secret"))
		}
	}
	for _, c := range podspec.Containers(spec) {
		for _, env := range fields.Items(c, "env") {
			add(ConfigMap, fields.Map(env, "valueFrom", "configMapKeyRef"))
			add(Secret, fields.Map(env, "valueFrom", "secretKeyRef"))
		}
		for _, from := range fields.Items(c, "envFrom") {
			add(ConfigMap, fields.Map(from, "configMapRef"))
			add(Secret, fields.Map(from, "secretRef"))
		}
	}
	return uses
}

// configOf returns the ConfigMaps and Secrets that a pod spec's containers read.
func configOf(spec tree, namespace string) sets.Set[kube.Ref] {
	refs := sets.New[kube.Ref]()
	for _, use := range Uses(spec, namespace) {
		refs.Insert(use.Ref)
	}
	return refs
}

// stampConfig puts a digest of the release's configuration that a workload reads on its pod template.
func stampConfig(workload *Object, wanted map[kube.Ref]*Object) error {
	t := workload.Tree()
	template := podspec.Template(t)
	if template == nil || Is(workload.Ref, Pod) {
		return errs.Invalid("restart-on-config needs a built-in workload with a pod template")
	}
	var used []byte
	for _, ref := range slices.SortedFunc(slices.Values(configOf(podspec.Spec(t), workload.Ref.Namespace).UnsortedList()), kube.Ref.Compare) {
		// The manifest of a create-only object says nothing about its live contents.
		if config := wanted[ref]; config != nil && !config.CreateOnly {
			c := config.Tree()
			data, err := Encode(tree{"metadata": tree{"name": ref.String()}, "data": c["data"], "binaryData": c["binaryData"]})
			if err != nil {
				return err
			}
			used = append(used, Digest(data)...)
		}
	}
	fields.Ensure(template, "metadata", "annotations")[annotationConfigHash] = Digest(used)
	return workload.set(t)
}

// NeededBy returns what the hooks cannot run without: their kind's CRD and, unless they are self-contained,
// their pods' account, RBAC, configuration and claims.
func (r *Rendering) NeededBy(hooks []*Object) sets.Set[kube.Ref] {
	needs := sets.New[kube.Ref]()
	for _, h := range hooks {
		if def := r.CRDs[h.Ref.GroupKind()]; def != nil {
			needs.Insert(def.Ref)
		}
		spec := podspec.Spec(h.Tree())
		if spec == nil || h.Hook.SelfContained {
			continue
		}
		local := func(kind, name string) kube.Ref { return kube.Ref{Kind: kind, Namespace: h.Ref.Namespace, Name: name} }
		account := local(Account, cmp.Or(fields.Text(spec, "serviceAccountName"), fields.Text(spec, "serviceAccount"), "default"))
		needs = needs.Union(configOf(spec, h.Ref.Namespace)).Insert(account).Insert(r.rightsOf(account)...)
		needs.Insert(kube.Ref{Group: "scheduling.k8s.io", Kind: "PriorityClass", Name: fields.Text(spec, "priorityClassName")})
		for _, secret := range fields.Items(spec, "imagePullSecrets") {
			needs.Insert(local(Secret, fields.Text(secret, "name")))
		}
		for _, volume := range fields.Items(spec, "volumes") {
			needs.Insert(local(Claim, fields.Text(volume, "persistentVolumeClaim", "claimName")))
		}
	}
	return needs
}

// rightsOf returns the bindings that name the account, and their roles.
func (r *Rendering) rightsOf(account kube.Ref) (refs []kube.Ref) {
	for _, o := range r.Objects {
		if !IsBinding(o.Ref) {
			continue
		}
		t := o.Tree()
		if slices.ContainsFunc(fields.Items(t, "subjects"), func(s tree) bool {
			return account == kube.Ref{Kind: fields.Text(s, "kind"), Namespace: cmp.Or(fields.Text(s, "namespace"), o.Ref.Namespace), Name: fields.Text(s, "name")}
		}) {
			refs = append(refs, o.Ref, RoleOf(o.Ref, t))
		}
	}
	return refs
}

// RoleOf returns the role that a binding, with the contents t, refers to.
func RoleOf(binding kube.Ref, t fields.Tree) kube.Ref {
	role := kube.Ref{Group: binding.Group, Kind: fields.Text(t, "roleRef", "kind"), Name: fields.Text(t, "roleRef", "name")}
	if role.Kind == "Role" {
		role.Namespace = binding.Namespace
	}
	return role
}

// selects reports whether a Service selects a workload's pods.
func selects(service, workload *Object) bool {
	selector := fields.Strings(service.Tree(), "spec", "selector")
	return len(selector) > 0 && service.Ref.Namespace == workload.Ref.Namespace &&
		labels.SelectorFromSet(selector).Matches(labels.Set(fields.Strings(podspec.Template(workload.Tree()), "metadata", "labels")))
}

// Backers returns the workloads whose pods one of the rendering's Services selects.
func (r *Rendering) Backers(service kube.Ref) (workloads []kube.Ref) {
	for _, o := range r.Objects {
		if Rolls(o.Ref) && r.byRef[service] != nil && selects(r.byRef[service], o) {
			workloads = append(workloads, o.Ref)
		}
	}
	return workloads
}
