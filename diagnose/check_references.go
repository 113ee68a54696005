package diagnose

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/podspec"
	"github.com/davit/davit/kube"
)

func classRef(kind, name string) kube.Ref {
	return kube.Ref{Group: map[string]string{"PriorityClass": "scheduling.k8s.io", "RuntimeClass": "node.k8s.io"}[kind], Kind: kind, Name: name}
}

// checkReferences finds what pods refer to, and neither the cluster nor the run has.
func (s *survey) checkReferences(ctx context.Context, workloads []*workload) {
	inParallel(ctx, s, workloads, func(w *workload) {
		spec := w.pod.Spec
		local := func(kind, name string) kube.Ref { return kube.Ref{Kind: kind, Namespace: w.Ref.Namespace, Name: name} }
		uses := append(object.Uses(podspec.Spec(w.tree), w.Ref.Namespace), object.Use{Ref: local(object.Account, cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount))})
		for _, v := range spec.Volumes {
			if claim := v.PersistentVolumeClaim; claim != nil && claim.ClaimName != templateClaim {
				uses = append(uses, object.Use{Ref: local(object.Claim, claim.ClaimName)})
			}
		}
		if !w.admitted && !w.classless && !strings.HasPrefix(spec.PriorityClassName, "system-") {
			uses = append(uses, object.Use{Ref: classRef("PriorityClass", spec.PriorityClassName)})
		}
		if !w.admitted && !w.classless && spec.RuntimeClassName != nil {
			uses = append(uses, object.Use{Ref: classRef("RuntimeClass", *spec.RuntimeClassName)})
		}
		keys := map[kube.Ref][]string{}
		for _, use := range plan.Filter(uses, func(u object.Use) bool { return !u.Optional && u.Ref.Name != "" }) {
			keys[use.Ref] = append(keys[use.Ref], use.Keys...)
		}
		delete(keys, local(object.Account, "default")) // the cluster makes these
		delete(keys, local(object.ConfigMap, "kube-root-ca.crt"))
		for ref := range keys {
			s.checkReference(ctx, w.Step, w.idle(), ref, keys[ref])
		}
		for _, secret := range spec.ImagePullSecrets { // the kubelet tries without
			if secret.Name != "" {
				s.checkReference(ctx, w.Step, true, local(object.Secret, secret.Name), nil)
			}
		}
	})
}

func (s *survey) checkReference(ctx context.Context, user *plan.Step, warning bool, ref kube.Ref, keys []string) {
	lacking := func(t fields.Tree) {
		keys = slices.DeleteFunc(keys, func(key string) bool {
			return fields.Map(t, "data")[key] != nil || fields.Map(t, "binaryData")[key] != nil || t["type"] == "kubernetes.io/service-account-token"
		})
	}
	own := s.wanted[ref]
	// A chart's hook runs before the chart's other objects are there, as with Helm.
	late := own != nil && own.Phase == "" && strings.HasPrefix(string(user.Phase), "pre-") && user.Want.Hook.SelfContained &&
		!slices.ContainsFunc(s.plan.Pre, func(hook plan.Step) bool { return hook.Ref == ref })
	if own != nil && !late {
		if lacking(own.Want.Tree()); len(keys) == 0 {
			return
		}
	}
	live, err := s.api().Whole(ctx, ref, "")
	if err != nil {
		s.unchecked(checkReferences, "get each "+ref.Kind+prefixed(" in namespace ", ref.Namespace), err)
		return
	}
	if own != nil && own.Live != nil && !late && !own.Want.CreateOnly { // the keys that the manifest has dropped will go
		for key := range fields.Map(live, "data") {
			if fields.Owned(fields.Applied(own.Live.ManagedFields, s.settings.FieldManager)).Has(fields.Names("data", key)) {
				delete(fields.Map(live, "data"), key)
			}
		}
	}
	lacking(live)
	problem, remedy := "does not exist", "create it, or add it to the manifests"
	switch slices.Sort(keys); {
	case s.pruned(ref):
		problem, remedy = "this run deletes", "keep it in the manifests"
	case live == nil && late:
		problem, remedy = "is made only after this hook", "make it a hook of a lower weight"
	case live == nil && own == nil:
	case len(keys) > 0:
		problem, remedy = "has no key "+strings.Join(slices.Compact(keys), ", "), "add the key"
	default:
		return
	}
	switch may, does := s.makes(ref); {
	case does && own == nil:
	case may:
		s.warn(checkReferences, user.Ref, remedy+", unless the application makes it", "it needs %s %s, which %s", ref.Kind, ref.Name, problem)
	default:
		s.note(warning, checkReferences, user.Ref, remedy, "it needs %s %s, which %s", ref.Kind, ref.Name, problem)
	}
}

// makes reports whether the application may make a Secret or ConfigMap as it starts, and whether it shows that it does:
// it has the right to and is told the name, or has a resource that asks an operator for it.
func (s *survey) makes(ref kube.Ref) (may, does bool) {
	if !object.Is(ref, object.Secret, object.ConfigMap) {
		return false, false
	}
	var entitled, told, mentioned bool
	word, quoted := regexp.MustCompile(`(^|[^\w.-])`+regexp.QuoteMeta(ref.Name)+`($|[^\w.-])`), strconv.Quote(ref.Name)
	among := func(list []string, item string) bool {
		return slices.Contains(list, item) || slices.Contains(list, "*")
	}
	for _, step := range s.steps {
		if step.Ref.Namespace != ref.Namespace && step.Ref.Namespace != "" {
			continue
		}
		switch o := step.Want; {
		case step.Is("Role", "ClusterRole"):
			for _, rule := range typed[rbacv1.Role](o.Tree()).Rules {
				if among(rule.APIGroups, "") && among(rule.Resources, strings.ToLower(ref.Kind)+"s") {
					entitled, told = entitled || among(rule.Verbs, "create"), told || slices.Contains(rule.ResourceNames, ref.Name)
				}
			}
		case !o.Has(ref.Name):
		case object.Custom(step.Ref):
			does = does || (ref.Kind == object.Secret && o.Has(`"secretName":`+quoted) && step.Ref.Kind == "Certificate") ||
				(strings.Contains(step.Ref.Kind, ref.Kind) && o.Has(`ame":`+quoted))
			mentioned = mentioned || o.Has(quoted)
		default:
			t := o.Tree()
			for _, value := range fields.Strings(t, "metadata", "annotations") {
				mentioned = mentioned || value == ref.Name
			}
			for _, c := range podspec.Containers(podspec.Spec(t)) {
				words := slices.Concat(fields.List(c, "command"), fields.List(c, "args"))
				for _, env := range fields.Items(c, "env") {
					words = append(words, env["value"])
				}
				told = told || word.MatchString(fields.YAML(words))
			}
		}
	}
	return entitled || mentioned || does, does || (entitled && told)
}
