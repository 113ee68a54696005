//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/backup"
	volumes "github.com/davit/davit/backup/volume"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

func TestMigrationSavesTheVolumesOfWhatUserObjectsOwn(t *testing.T) {
	v := beginVault(t)
	objects, old, next := v.client.Cluster().Dynamic(), "old."+v.key.Namespace+".test", "new."+v.key.Namespace+".test"
	product := func(group string) manifest.Source {
		t.Cleanup(func() {
			crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
			_ = objects.Resource(crds).Delete(context.Background(), "shops."+group, metav1.DeleteOptions{})
		})
		return v.source(workload("Deployment", "controller", podSpec(idle)), fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: shops.%s}, spec: {group: %[1]s, scope: Namespaced, names: {kind: Shop, plural: shops},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, group))
	}
	create := func(resource schema.GroupVersionResource, text string, owners ...metav1.OwnerReference) *unstructured.Unstructured {
		obj := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(strings.ReplaceAll(text, "$IMAGE", v.image)), obj))
		obj.SetOwnerReferences(owners)
		obj, err := objects.Resource(resource).Namespace(v.key.Namespace).Create(t.Context(), obj, metav1.CreateOptions{})
		require.NoError(t, err)
		return obj
	}
	v.must(v.deploy(product(old)))
	shop := create(schema.GroupVersionResource{Group: old, Version: "v1", Resource: "shops"}, "{apiVersion: "+old+"/v1, kind: Shop, metadata: {name: one}}")
	set := create(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "statefulsets"}, database(podSpec(keeper()), ""), *metav1.NewControllerRef(shop, shop.GroupVersionKind()))
	require.NoError(t, wait.New(v.client.Cluster(), wait.WithSettle(0)).Ready(t.Context(), wait.Ref(kube.RefOf(set))))
	v.sh("db-0", "echo data >/data/file")

	controller := []manifest.Match{{Kind: "Deployment", Name: "controller"}}
	_, err := upgrade.New(v.client).Migrate(t.Context(), v.key, product(next), upgrade.Migration{
		Backup: v.backup(volumes.Stopped), Kinds: []schema.GroupKind{{Group: old, Kind: "Shop"}}, Dependents: []schema.GroupKind{{Group: "apps", Kind: "StatefulSet"}},
		OldController: controller, NewController: controller,
		Transform: func(o *manifest.Object) error {
			o.SetAPIVersion(next + "/v1")
			return nil
		},
	})
	require.NoError(t, err)
	info, err := v.backup(volumes.RestoreOnly).Verify(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []backup.VolumeInfo{{Namespace: v.key.Namespace, Claim: "data-db-0", Size: 5, Files: 2, Stopped: true}}, info.Volumes)
	assert.Equal(t, "data", v.sh("db-0", "cat /data/file"))
	v.requireTidy()
}
