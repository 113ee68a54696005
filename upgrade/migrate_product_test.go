package upgrade_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

const (
	stackCreator  = "example.com/creator"
	stackWorkload = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: sim.test/ready}]}}}}`
	// The users' rights come and go with the version.
	stackAPI = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: stacks.GROUP}, spec: {
  group: GROUP, scope: Namespaced, names: {kind: Stack, plural: stacks},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {group: GROUP}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: GROUP}, rules: [{apiGroups: [GROUP], resources: [stacks], verbs: [create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: GROUP},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: GROUP},
  subjects: [{kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:authenticated"}]}
---
`
)

func stackName(i int) string { return fmt.Sprint("stack-", i) }
func stackUser(i int) string { return fmt.Sprint("user-", i%7) }

// stackProduct is a product whose users have Stacks, each of which owns a Deployment.
type stackProduct struct {
	*testing.T
	cluster *testcluster.Cluster
	client  *davit.Client
	key     release.Key
	// users is their namespace.
	users string
	newer manifest.Source
	// pods are those that ran when the last Stack was added.
	pods []types.UID
}

func newStackProduct(t *testing.T, count int) *stackProduct {
	t.Helper()
	c := env.Get(t)
	p := &stackProduct{T: t, cluster: c, key: release.Key{Namespace: c.Namespace(t), Name: "product"}, users: c.Namespace(t)}
	p.client, p.newer = p.connect(c.Config()), p.version("new")
	_, err := install.New(p.client).Install(t.Context(), p.key, p.version("old"))
	require.NoError(t, err)
	p.addStacks(0, count)
	return p
}

func (p *stackProduct) connect(cfg *rest.Config, opts ...davit.ClientOption) *davit.Client {
	client, err := davit.New(cfg, append([]davit.ClientOption{davit.WithWait(true, wait.WithSettle(0))}, opts...)...)
	require.NoError(p, err)
	return client
}

func (p *stackProduct) group(version string) string {
	return version + "." + p.key.Namespace + ".example.com"
}

func (p *stackProduct) version(name string) manifest.Source {
	return manifest.YAML([]byte(strings.ReplaceAll(stackAPI, "GROUP", p.group(name)) + fmt.Sprintf(stackWorkload, name+"-controller")))
}

func (p *stackProduct) stacks(version string) dynamic.ResourceInterface {
	return p.cluster.Dynamic.Resource(schema.GroupVersionResource{Group: p.group(version), Version: "v1", Resource: "stacks"}).Namespace(p.users)
}

func (p *stackProduct) addStacks(from, to int) {
	var all errgroup.Group
	all.SetLimit(16)
	for i := from; i < to; i++ {
		all.Go(func() error { return p.addStack(i) })
	}
	require.NoError(p, all.Wait())
	testcluster.Eventually(p, "the Stacks' pods", func() bool {
		p.pods = p.runningPods()
		return len(p.pods) == to
	})
}

func (p *stackProduct) addStack(i int) error {
	stack, workload := &unstructured.Unstructured{}, &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, `{apiVersion: %s/v1, kind: Stack, spec: {size: %d},
  metadata: {name: %s, annotations: {%s: %s}, finalizers: [example.com/clean-up]}}`, p.group("old"), i, stackName(i), stackCreator, stackUser(i)), stack); err != nil {
		return err
	}
	stack, err := p.stacks("old").Create(p.Context(), stack, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	if err := yaml.Unmarshal(fmt.Appendf(nil, stackWorkload, stackName(i)), workload); err != nil {
		return err
	}
	workload.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(stack, stack.GroupVersionKind())})
	deployments := schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	_, err = p.cluster.Dynamic.Resource(deployments).Namespace(p.users).Create(p.Context(), workload, metav1.CreateOptions{})
	return err
}

func (p *stackProduct) runningPods() (uids []types.UID) {
	pods, err := p.cluster.Typed.CoreV1().Pods(p.users).List(p.Context(), metav1.ListOptions{})
	require.NoError(p, err)
	for _, pod := range pods.Items {
		if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

// runs reports whether a controller's or a Stack's Deployment exists.
func (p *stackProduct) runs(name string) bool {
	namespace := p.users
	if strings.HasSuffix(name, "-controller") {
		namespace = p.key.Namespace
	}
	_, err := p.cluster.Typed.AppsV1().Deployments(namespace).Get(p.Context(), name, metav1.GetOptions{})
	require.True(p, err == nil || apierrors.IsNotFound(err), err)
	return err == nil
}

func (p *stackProduct) backup(client *davit.Client) *backup.Backup {
	return backup.New(client, release.Key{Namespace: p.key.Namespace, Name: "migration"})
}

func (p *stackProduct) saveRelease() {
	_, err := p.backup(p.client).Save(p.Context(), backup.Release(p.key))
	require.NoError(p, err)
}

func (p *stackProduct) migrate(ctx context.Context, client *davit.Client, changes ...func(*upgrade.Migration)) (*upgrade.MigrationResult, error) {
	m := upgrade.Migration{
		Backup:        p.backup(client),
		Kinds:         []schema.GroupKind{{Group: p.group("old"), Kind: "Stack"}},
		Dependents:    []schema.GroupKind{{Group: "apps", Kind: "Deployment"}},
		OldController: []manifest.Match{{Name: "old-controller"}},
		NewController: []manifest.Match{{Name: "new-controller"}},
		Restore:       []backup.RestoreOption{backup.WithImpersonation(backup.UserFromAnnotation(stackCreator))},
		Transform: func(o *manifest.Object) error {
			o.SetAPIVersion(p.group("new") + "/v1")
			size, _, err := unstructured.NestedInt64(o.Object, "spec", "size")
			o.Object["spec"] = map[string]any{"replicas": size}
			return err
		},
	}
	for _, change := range changes {
		change(&m)
	}
	return upgrade.New(client).Migrate(ctx, p.key, p.newer, m)
}

// cancelAt cancels the migration as soon as it has recorded a step.
func (p *stackProduct) cancelAt(step upgrade.MigrationStep, cfg *rest.Config, changes ...func(*upgrade.Migration)) (*upgrade.MigrationResult, error) {
	ctx, cancel := context.WithCancel(p.Context())
	defer cancel()
	return p.migrate(ctx, p.connect(cfg, davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventApplied && e.Message == string(step) {
			cancel()
		}
	})), changes...)
}

func (p *stackProduct) migrateUpTo(step upgrade.MigrationStep, cfg *rest.Config) {
	res, err := p.cancelAt(step, cfg)
	if step == upgrade.MigrationDone {
		require.NoError(p, err)
	} else {
		require.ErrorIs(p, err, context.Canceled)
	}
	require.Equal(p, step, res.Step)
}

func (p *stackProduct) requireMigrated(count int) {
	_, err := p.stacks("old").List(p.Context(), metav1.ListOptions{})
	require.True(p, apierrors.IsNotFound(err), "the old API is gone: %v", err)
	require.False(p, p.runs("old-controller"))
	require.True(p, p.runs("new-controller"))
	for i := range count {
		stack, err := p.stacks("new").Get(p.Context(), stackName(i), metav1.GetOptions{})
		require.NoError(p, err)
		require.Equal(p, map[string]any{"replicas": int64(i)}, stack.Object["spec"])
		require.Empty(p, stack.GetAnnotations())
		require.Empty(p, stack.GetFinalizers())
		workload, err := p.cluster.Typed.AppsV1().Deployments(p.users).Get(p.Context(), stackName(i), metav1.GetOptions{})
		require.NoError(p, err)
		require.Equal(p, []metav1.OwnerReference{*metav1.NewControllerRef(stack, stack.GroupVersionKind())}, workload.OwnerReferences)
		require.EqualValues(p, 1, workload.Generation)
	}
	require.ElementsMatch(p, p.pods, p.runningPods(), "no pod was restarted")
	drift, err := p.client.Drift(p.Context(), p.key)
	require.NoError(p, err)
	require.True(p, drift.Empty())
}
