//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
)

func TestClaimsGrowUnderRunningPods(t *testing.T) {
	s := begin(t)
	db := func(size string) manifest.Source {
		return s.source(strings.Replace(workload("StatefulSet", "db", podSpec(server("one", "volumeMounts: [{name: data, mountPath: /data}]"))), "spec: {", fmt.Sprintf(
			`spec: {replicas: 2, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}], `, size), 1))
	}
	containers := func() (ids []string) {
		for _, pod := range s.pods("db") {
			require.NotNil(t, pod.Status.ContainerStatuses[0].State.Running)
			ids = append(ids, pod.Status.ContainerStatuses[0].ContainerID)
		}
		return ids
	}
	s.must(s.deploy(db("1Gi")))
	before := containers()
	require.Len(t, before, 2)
	holds := func(size string) {
		assert.Equal(t, before, containers())
		claims, err := s.typed.CoreV1().PersistentVolumeClaims(s.key.Namespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, claims.Items, 2)
		for _, claim := range claims.Items {
			assert.Equal(t, size, claim.Spec.Resources.Requests.Storage().String())
			assert.Nil(t, claim.DeletionTimestamp)
		}
	}

	claim, err := s.typed.CoreV1().PersistentVolumeClaims(s.key.Namespace).Get(t.Context(), "data-db-0", metav1.GetOptions{})
	require.NoError(t, err)
	class, err := s.typed.StorageV1().StorageClasses().Get(t.Context(), *claim.Spec.StorageClassName, metav1.GetOptions{})
	require.NoError(t, err)
	if _, err = s.deploy(db("2Gi")); class.AllowVolumeExpansion == nil || !*class.AllowVolumeExpansion { // as on kind
		require.ErrorIs(t, err, release.ErrImmutable)
		holds("1Gi")
		return
	}
	require.NoError(t, err)
	holds("2Gi")

	res := s.must(rollback.New(s.client).Rollback(t.Context(), s.key, rollback.Previous))
	assert.Contains(t, strings.Join(res.Plan.Warnings, "\n"), "data-db-1 stays at 2Gi")
	holds("2Gi")
}
