package engine

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

// annotationConfigHash goes on the pod template of a workload that asks for restart-on-config.
const annotationConfigHash = "checksum.davit.dev/config"

// configOf returns the ConfigMaps and Secrets that a pod spec's containers read.
func configOf(spec tree, namespace string) sets.Set[kube.Ref] {
	refs := sets.New[kube.Ref]()
	add := func(kind, name string) {
		if name != "" {
			refs.Insert(kube.Ref{Kind: kind, Namespace: namespace, Name: name})
		}
	}
	for _, volume := range items(spec, "volumes") {
		for _, source := range append(items(volume, "projected", "sources"), volume) {
			add(kindConfigMap, text(source, "configMap", "name"))
			add(kindSecret, cmp.Or(text(source, "secret", "secretName"), text(source, "secret", "name")))
		}
	}
	for _, c := range podspec.Containers(spec) {
		for _, env := range items(c, "env") {
			add(kindConfigMap, text(env, "valueFrom", "configMapKeyRef", "name"))
			add(kindSecret, text(env, "valueFrom", "secretKeyRef", "name"))
		}
		for _, from := range items(c, "envFrom") {
			add(kindConfigMap, text(from, "configMapRef", "name"))
			add(kindSecret, text(from, "secretRef", "name"))
		}
	}
	return refs
}

// stampConfig puts a digest of the release's configuration that a workload reads on its pod template.
func stampConfig(workload *object, wanted map[kube.Ref]*object) error {
	t := workload.tree()
	template := podspec.Template(t)
	if template == nil || is(workload.ref, kindPod) {
		return Invalid("restart-on-config needs a built-in workload with a pod template")
	}
	var used []byte
	for _, ref := range slices.SortedFunc(slices.Values(configOf(podspec.Spec(t), workload.ref.Namespace).UnsortedList()), kube.Ref.Compare) {
		// The manifest of a create-only object says nothing about its live contents.
		if config := wanted[ref]; config != nil && !config.createOnly {
			c := config.tree()
			data, err := encode(tree{"metadata": tree{"name": ref.String()}, "data": c["data"], "binaryData": c["binaryData"]})
			if err != nil {
				return err
			}
			used = append(used, digest(data)...)
		}
	}
	ensure(template, "metadata", "annotations")[annotationConfigHash] = digest(used)
	return workload.set(t)
}

// neededBy returns what the hooks cannot run without: their kind's CRD and, unless they are self-contained,
// their pods' account, RBAC, configuration and claims.
func (r *rendering) neededBy(hooks []*step) sets.Set[kube.Ref] {
	needs := sets.New[kube.Ref]()
	for _, h := range hooks {
		if crd := r.crds[h.Ref.GroupKind()]; crd != nil {
			needs.Insert(crd.ref)
		}
		spec := podspec.Spec(h.want.tree())
		if spec == nil || h.want.hook.SelfContained {
			continue
		}
		local := func(kind, name string) kube.Ref { return kube.Ref{Kind: kind, Namespace: h.Ref.Namespace, Name: name} }
		account := local(kindAccount, cmp.Or(text(spec, "serviceAccountName"), text(spec, "serviceAccount"), "default"))
		needs = needs.Union(configOf(spec, h.Ref.Namespace)).Insert(account).Insert(r.rightsOf(account)...)
		needs.Insert(kube.Ref{Group: "scheduling.k8s.io", Kind: "PriorityClass", Name: text(spec, "priorityClassName")})
		for _, secret := range items(spec, "imagePullSecrets") {
			needs.Insert(local(kindSecret, text(secret, "name")))
		}
		for _, volume := range items(spec, "volumes") {
			needs.Insert(local(kindClaim, text(volume, "persistentVolumeClaim", "claimName")))
		}
	}
	return needs
}

// rightsOf returns the bindings that name the account, and their roles.
func (r *rendering) rightsOf(account kube.Ref) (refs []kube.Ref) {
	for _, o := range r.objects {
		if !isBinding(o.ref) {
			continue
		}
		t := o.tree()
		if slices.ContainsFunc(items(t, "subjects"), func(s tree) bool {
			return account == kube.Ref{Kind: text(s, "kind"), Namespace: cmp.Or(text(s, "namespace"), o.ref.Namespace), Name: text(s, "name")}
		}) {
			refs = append(refs, o.ref, roleOf(o.ref, t))
		}
	}
	return refs
}

func roleOf(binding kube.Ref, t tree) kube.Ref {
	role := kube.Ref{Group: groupRBAC, Kind: text(t, "roleRef", "kind"), Name: text(t, "roleRef", "name")}
	if role.Kind == "Role" {
		role.Namespace = binding.Namespace
	}
	return role
}
