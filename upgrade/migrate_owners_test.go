package upgrade_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func (p *stackProduct) stackAsOwner(version, name string) metav1.OwnerReference {
	stack, err := p.stacks(version).Get(p.Context(), name, metav1.GetOptions{})
	require.NoError(p, err)
	return metav1.OwnerReference{APIVersion: stack.GetAPIVersion(), Kind: stack.GetKind(), Name: name, UID: stack.GetUID()}
}

func TestMigrateLosesNothingAroundWhatTheReleaseShips(t *testing.T) {
	t.Parallel()
	p, ctx := newStackProduct(t, 1), t.Context()
	shipping := func(version string, names ...string) manifest.Source {
		stages := []manifest.Source{p.version(version)}
		for _, name := range names {
			stages = append(stages, manifest.YAML(fmt.Appendf(nil, "{apiVersion: %s/v1, kind: Stack, metadata: {name: %s, namespace: %s}}", p.group(version), name, p.users)))
		}
		return manifest.Stages(stages...)
	}
	_, err := upgrade.New(p.client).Upgrade(ctx, p.key, shipping("old", "stays", "goes"))
	require.NoError(t, err)
	p.newer = shipping("new", "stays")
	data := p.cluster.Typed.CoreV1().ConfigMaps(p.users)
	for _, name := range []string{"stays", "goes"} {
		_, err = data.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{p.stackAsOwner("old", name)}}}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	// The user's Stack began as a copy of a shipped one.
	labels := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q,%q:%q}}}`, release.LabelName, p.key.Name, release.LabelNamespace, p.key.Namespace)
	_, err = p.stacks("old").Patch(ctx, stackName(0), types.MergePatchType, labels, metav1.PatchOptions{})
	require.NoError(t, err)

	res, err := p.migrate(ctx, p.client, func(m *upgrade.Migration) { m.Dependents = append(m.Dependents, schema.GroupKind{Kind: "ConfigMap"}) })
	require.NoError(t, err)
	p.requireMigrated(1)
	for name, owners := range map[string][]metav1.OwnerReference{"stays": {p.stackAsOwner("new", "stays")}, "goes": nil} {
		live, err := data.Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, owners, live.OwnerReferences)
	}
	assert.Contains(t, fmt.Sprint(res.Warnings), "/goes, so whatever that owned stays without an owner")
}

func TestMigrateMergeKeepsTheLinksThatWereCut(t *testing.T) {
	t.Parallel()
	p, ctx := newStackProduct(t, 2), t.Context()
	p.migrateUpTo(upgrade.MigrationUnlinked, p.cluster.Config())
	workloads := p.cluster.Typed.AppsV1().Deployments(p.users)
	second := p.stackAsOwner("old", stackName(1))
	_, err := workloads.Patch(ctx, stackName(0), types.MergePatchType, fmt.Appendf(nil,
		`{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":"Stack","name":%q,"uid":%q}]}}`, second.APIVersion, second.Name, second.UID), metav1.PatchOptions{})
	require.NoError(t, err)

	_, err = p.migrate(ctx, p.client)
	require.NoError(t, err)
	workload, err := workloads.Get(ctx, stackName(0), metav1.GetOptions{})
	require.NoError(t, err)
	var owners []types.UID
	for _, owner := range workload.OwnerReferences {
		owners = append(owners, owner.UID)
	}
	assert.ElementsMatch(t, []types.UID{p.stackAsOwner("new", stackName(0)).UID, p.stackAsOwner("new", stackName(1)).UID}, owners)
}

func TestMigrateWarnsOfAnObjectInTheWay(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 1)
	p.migrateUpTo(upgrade.MigrationInstalled, p.cluster.Config())
	other := map[string]any{"apiVersion": p.group("new") + "/v1", "kind": "Stack", "metadata": map[string]any{"name": stackName(0)}}
	_, err := p.stacks("new").Create(t.Context(), &unstructured.Unstructured{Object: other}, metav1.CreateOptions{})
	require.NoError(t, err)
	res, err := p.migrate(t.Context(), p.client)
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(res.Warnings), stackName(0)+" exists already")
}

func TestMigrateStopsNoControllerIfTheBackupCannotBeStored(t *testing.T) {
	t.Parallel()
	p := newStackProduct(t, 0)
	_, err := p.migrate(t.Context(), p.client, func(m *upgrade.Migration) {
		m.Backup = backup.New(p.client, release.Key{Namespace: "absent", Name: "migration"})
	})
	require.ErrorContains(t, err, `namespace "absent" does not exist`)
	assert.True(t, p.runs("old-controller"))
}
