package diagnose_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

// checker is someone who checks and deploys a release in a namespace of its own. The cluster has no class of any kind.
type checker struct {
	*testing.T
	cluster *testcluster.Cluster
	key     release.Key
	client  *davit.Client
	traffic *faults.Transport
}

func newChecker(t *testing.T) checker {
	t.Parallel()
	cluster := env.Get(t)
	return checker{T: t, cluster: cluster, key: release.Key{Namespace: cluster.Namespace(t), Name: "app"}}.as(cluster.Config())
}

func (c checker) as(cfg *rest.Config, opts ...davit.ClientOption) checker {
	cfg, c.traffic = faults.Wrap(cfg)
	var err error
	c.client, err = davit.New(cfg, append(opts, davit.WithWait(true, wait.WithSettle(0)))...)
	require.NoError(c, err)
	return c
}

func (c checker) source(docs ...string) manifest.Source {
	return manifest.YAML([]byte(strings.ReplaceAll(strings.Join(docs, "\n---\n"), "$NS", c.key.Namespace)))
}

func (c checker) deploy(src manifest.Source, opts ...upgrade.Option) {
	c.Helper()
	_, err := upgrade.New(c.client, upgrade.WithInstall(true)).Upgrade(c.Context(), c.key, src, opts...)
	require.NoError(c, err)
}

// given makes objects that are not the release's.
func (c checker) given(docs ...string) {
	c.Helper()
	c.key.Name = "site"
	c.deploy(c.source(docs...), davit.WithAdoption(release.AdoptAll), davit.WithWait(false))
}

func (c checker) counted(quota string) {
	testcluster.Eventually(c, "the quota to be counted", func() bool {
		q, err := c.cluster.Typed.CoreV1().ResourceQuotas(c.key.Namespace).Get(c.Context(), quota, metav1.GetOptions{})
		pods, _ := c.cluster.Typed.CoreV1().Pods(c.key.Namespace).List(c.Context(), metav1.ListOptions{})
		return err == nil && len(q.Status.Used) > 0 && q.Status.Used.Pods().Value() == int64(len(pods.Items))
	})
}

// check requires that nothing is written, that each finding has a remedy, and that the error goes with the findings.
func (c checker) check(src manifest.Source, opts ...diagnose.CheckOption) *diagnose.CheckReport {
	c.Helper()
	c.traffic.Reset()
	report, err := diagnose.Check(c.Context(), c.client, c.key, src, opts...)
	require.NotNil(c, report, err)
	assert.Empty(c, c.traffic.Writes())
	for _, f := range report.Findings {
		assert.NotEmpty(c, f.Remedy, f.Problem)
	}
	if len(report.Findings) > 0 && !report.Findings[0].Warning {
		assert.ErrorIs(c, err, diagnose.ErrCheckFailed)
	} else {
		assert.NoError(c, err)
	}
	return report
}

// finds requires exactly these findings, each given as "FAIL check Kind/name: part of the problem".
func (c checker) finds(report *diagnose.CheckReport, want ...string) {
	c.Helper()
	var got []string
	for i, f := range report.Findings {
		head := fmt.Sprintf("%s %s %s/%s: ", map[bool]string{false: "FAIL", true: "WARN"}[f.Warning], f.Check, f.Ref.Kind, f.Ref.Name)
		head = strings.Replace(head, " /:", ":", 1)
		if got = append(got, head+f.Problem); i < len(want) && strings.HasPrefix(want[i], head) && strings.Contains(f.Problem, want[i][len(head):]) {
			got[i] = want[i]
		}
	}
	assert.Equal(c, want, got)
}

// bindUser makes the roles and binds a user to them alone. It waits until the server knows.
func bindUser(t *testing.T, cluster *testcluster.Cluster, user string, roles []manifest.Object) *rest.Config {
	t.Helper()
	rbac, subjects := cluster.Typed.RbacV1(), []rbacv1.Subject{{Kind: "User", Name: user}}
	require.NotEmpty(t, roles)
	for _, role := range roles {
		meta, ref := metav1.ObjectMeta{Name: role.GetName()}, rbacv1.RoleRef{Kind: role.GetKind(), Name: role.GetName()}
		resource := rbacv1.SchemeGroupVersion.WithResource(strings.ToLower(role.GetKind()) + "s")
		_, err := cluster.Dynamic.Resource(resource).Namespace(role.GetNamespace()).Create(t.Context(), role.Unstructured, metav1.CreateOptions{})
		require.NoError(t, err)
		if role.GetNamespace() == "" {
			_, err = rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
		} else {
			_, err = rbac.RoleBindings(role.GetNamespace()).Create(t.Context(), &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}, metav1.CreateOptions{})
		}
		require.NoError(t, err)
	}
	cfg := cluster.User(t, user)
	for _, role := range roles {
		rule := role.Object["rules"].([]any)[0].(map[string]any)
		first := func(field string) string { return rule[field].([]any)[0].(string) }
		testcluster.Eventually(t, "the rights", func() bool {
			answer, err := kubernetes.NewForConfigOrDie(cfg).AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: role.GetNamespace(), Group: first("apiGroups"), Resource: first("resources"), Verb: first("verbs"), Name: nameIn(rule),
				}},
			}, metav1.CreateOptions{})
			return err == nil && answer.Status.Allowed
		})
	}
	return cfg
}

func nameIn(rule map[string]any) string {
	if names, _ := rule["resourceNames"].([]any); len(names) > 0 {
		return names[0].(string)
	}
	return ""
}

// pods returns a workload. spec, pod and container are fields to add at each of these levels.
func pods(kind, name, spec, pod, container string) string {
	comma := func(fields string) string { return strings.TrimPrefix(fields+", ", ", ") }
	head := fmt.Sprintf("apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[2]s}}, ", kind, name)
	if kind == "Job" {
		head, pod = "apiVersion: batch/v1, kind: Job, metadata: {name: "+name+"}, spec: {", comma(pod)+"restartPolicy: Never"
	}
	return fmt.Sprintf("{%s%stemplate: {metadata: {labels: {app: %s}}, spec: {%scontainers: [{%sname: main, image: app}]}}}}", head, comma(spec), name, comma(pod), comma(container))
}

func asHook(doc, phase string) string {
	return strings.Replace(doc, "metadata: {", "metadata: {annotations: {davit.dev/hook: "+phase+"}, ", 1)
}

func claimTemplate(class string) string {
	return "volumeClaimTemplates: [{metadata: {name: data}, spec: {" + class + "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]"
}
