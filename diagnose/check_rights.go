package diagnose

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

const grantRemedy = "have an administrator bind you to the roles that the check prints (--role)"

// checkRights asks the server about each right that the run uses. It returns the objects for which one is missing.
func (s *survey) checkRights(ctx context.Context) (denied object.Set) {
	s.listNeeds(ctx)
	var answers sync.Map
	ask := func(r right) bool {
		answer, _ := answers.LoadOrStore(r, sync.OnceValue(func() bool { return s.allowed(ctx, r) }))
		return answer.(func() bool)()
	}
	// Most who install may do everything, in the cluster or in a namespace, and are asked only that.
	has := func(r right) bool {
		all := right{group: "*", resource: "*", verb: "*"}
		if r.path == "" && ask(all) {
			return true
		}
		all.namespace = r.namespace
		return (r.path == "" && ask(all)) || ask(r)
	}
	var mu sync.Mutex
	missing, denied := map[level]sets.Set[right]{helpful: {}, required: {}}, object.Set{}
	inParallel(ctx, s, plan.Filter(s.needs, func(n need) bool { return n.level > spare }), func(n need) {
		if has(n.right) || (len(n.instead) > 0 && !slices.ContainsFunc(n.instead, func(r right) bool { return !has(r) })) {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		missing[n.level].Insert(n.right)
		denied[n.of] = denied[n.of] || n.level == required
	})
	for place, rights := range byPlace(missing[required]) {
		s.fail(checkRights, kube.Ref{}, grantRemedy, "%s you may not:\n%s", place, rights)
	}
	for place, rights := range byPlace(missing[helpful].Difference(missing[required])) {
		s.warn(checkRights, kube.Ref{}, grantRemedy, "a run whose pods fail waits until its timeout, or cannot say why, since %s you may not:\n%s", place, rights)
	}
	return denied
}

// allowed reports whether the caller has a right. If the server does not say, that is a finding of its own.
func (s *survey) allowed(ctx context.Context, r right) bool {
	var question authorizationv1.SelfSubjectAccessReview
	if resource, subresource, _ := strings.Cut(r.resource, "/"); r.path == "" {
		question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: r.namespace, Group: r.group, Resource: resource, Subresource: subresource, Name: r.name, Verb: r.verb,
		}
	} else {
		question.Spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Path: r.path, Verb: r.verb}
	}
	answer, err := apiserver.Call(ctx, s.api(), func() (*authorizationv1.SelfSubjectAccessReview, error) {
		return s.api().Cluster.Typed().AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &question, metav1.CreateOptions{})
	})
	if err != nil {
		s.unchecked(checkRights, "review access", err)
		return true
	}
	return answer.Status.Allowed
}

// rulesOf returns the fewest simple rules that grant the rights, by namespace.
func rulesOf(rights sets.Set[right]) map[string][]rbacv1.PolicyRule {
	verbs := map[right]sets.Set[string]{}
	for r := range rights {
		everywhere, anyName, both := r, r, r
		everywhere.namespace, anyName.name, both.namespace, both.name = "", "", "", ""
		if !slices.ContainsFunc([]right{everywhere, anyName, both}, func(wider right) bool { return wider != r && rights.Has(wider) }) {
			verb := r.verb
			r.verb = ""
			verbs[r] = verbs[r].Union(sets.New(verb))
		}
	}
	rules := map[string][]rbacv1.PolicyRule{}
	for _, r := range slices.SortedFunc(maps.Keys(verbs), func(a, b right) int {
		return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.group, b.group), cmp.Compare(a.resource, b.resource), cmp.Compare(a.name, b.name))
	}) {
		rule := rbacv1.PolicyRule{Verbs: sets.List(verbs[r]), APIGroups: []string{r.group}, Resources: []string{r.resource}}
		if r.path != "" {
			rule = rbacv1.PolicyRule{Verbs: rule.Verbs, NonResourceURLs: []string{r.path}}
		} else if r.name != "" {
			rule.ResourceNames = []string{r.name}
		}
		if i := slices.IndexFunc(rules[r.namespace], func(known rbacv1.PolicyRule) bool {
			return slices.Equal(known.Verbs, rule.Verbs) && slices.Equal(known.APIGroups, rule.APIGroups) && slices.Equal(known.ResourceNames, rule.ResourceNames)
		}); i >= 0 {
			known := &rules[r.namespace][i]
			known.Resources, known.NonResourceURLs = append(known.Resources, rule.Resources...), append(known.NonResourceURLs, rule.NonResourceURLs...)
		} else {
			rules[r.namespace] = append(rules[r.namespace], rule)
		}
	}
	return rules
}

// byPlace words the rights, a rule to a line.
func byPlace(rights sets.Set[right]) map[string]string {
	places := map[string]string{}
	for namespace, rules := range rulesOf(rights) {
		var lines []string
		for _, r := range rules {
			lines = append(lines, "  "+strings.Join(r.Verbs, ", ")+" "+strings.Join(slices.Concat(r.Resources, r.NonResourceURLs), ", ")+
				prefixed(" of ", strings.Join(r.APIGroups, ""))+prefixed(" named ", strings.Join(r.ResourceNames, "")))
		}
		places[cmp.Or(prefixed("in namespace ", namespace), "across the cluster")] = strings.Join(lines, "\n")
	}
	return places
}

// roles returns the roles that grant every need. No Role can be in a namespace before the run has made that, so
// what is needed there goes into the ClusterRole.
func (s *survey) roles() (roles []manifest.Object) {
	rights := sets.New[right]()
	for _, n := range s.needs {
		if s.arrives(n.namespace) && !s.missingHome(s.wanted[object.NamespaceRef(n.namespace)]) {
			n.namespace = ""
		}
		rights.Insert(n.right)
	}
	rules := rulesOf(rights)
	for _, namespace := range slices.Sorted(maps.Keys(rules)) {
		t, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&rbacv1.Role{Rules: rules[namespace]}) // it is a built-in type
		t["apiVersion"], t["kind"] = rbacv1.SchemeGroupVersion.String(), "Role"
		metadata := fields.Tree{"name": "deploy:" + s.Key.Namespace + ":" + s.Key.Name, "namespace": namespace}
		if t["metadata"] = metadata; namespace == "" {
			t["kind"] = "ClusterRole"
			delete(metadata, "namespace")
		}
		roles = append(roles, manifest.Object{Unstructured: &unstructured.Unstructured{Object: t}})
	}
	return roles
}
