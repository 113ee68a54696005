package kube_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
)

var env = testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}

func TestMain(m *testing.M) {
	actAsPlugin()
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

func ExampleCluster_Lookup() {
	cluster, err := kube.New(env.Must().Config())
	if err != nil {
		log.Panic(err)
	}
	resource, err := cluster.Lookup(context.Background(), "deploy")
	fmt.Println(resource.GroupKind(), resource.Version, resource.Namespaced, err)
	// Output: Deployment.apps v1 true <nil>
}

func TestDiscovery(t *testing.T) {
	unaggregated := func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Accept", "application/json")
		return next.RoundTrip(req)
	}
	for name, hooks := range map[string][]faults.Hook{"aggregated": nil, "as by an older, flaky server": {unaggregated, faults.Unavailable(4)}} {
		t.Run(name, func(t *testing.T) {
			cfg, traffic := faults.Wrap(env.Get(t).Config(), hooks...)
			cluster, err := kube.New(cfg)
			require.NoError(t, err)
			assert.Empty(t, traffic.Requests())
			autoscaler := schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}

			preferred, err := cluster.Resource(t.Context(), autoscaler, "")
			require.NoError(t, err)
			assert.Equal(t, "v2", preferred.Version)
			apis, err := cluster.Discover(t.Context())
			require.NoError(t, err)
			assert.Empty(t, apis.Unavailable)
			traffic.Reset()
			for name, want := range map[string]string{"ns": "Namespace", "Events": "Event", "events.events.k8s.io": "Event.events.k8s.io", "jobs.v1.batch": "Job.batch"} {
				found, err := cluster.Lookup(t.Context(), name)
				require.NoError(t, err)
				assert.Equal(t, want, found.GroupKind().String())
			}
			assert.Empty(t, traffic.Requests(), "it is cached")

			_, err = cluster.Resource(t.Context(), autoscaler, "v2beta1")
			require.ErrorIs(t, err, kube.ErrNotServed)
			assert.ErrorContains(t, err, "use autoscaling/v2 or autoscaling/v1")
			assert.NotEmpty(t, traffic.Requests(), "a miss asks again")
		})
	}
}

func TestCallersOwnClients(t *testing.T) {
	c := env.Get(t)
	_, err := kube.FromClients(kube.Clients{Typed: c.Typed})
	require.Error(t, err)
	_, err = kube.New(nil)
	require.Error(t, err)

	known := schema.GroupVersionKind{Group: "example.test", Version: "v1", Kind: "Gadget"}
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{known.GroupVersion()})
	mapper.Add(known, meta.RESTScopeRoot)
	cluster, err := kube.FromClients(kube.Clients{Typed: c.Typed, Dynamic: c.Dynamic, Mapper: mapper})
	require.NoError(t, err)
	assert.Nil(t, cluster.Config())
	resource, err := cluster.Resource(t.Context(), known.GroupKind(), "")
	require.NoError(t, err)
	assert.Equal(t, "gadgets", resource.Resource)

	name := c.Namespace(t)
	watcher, err := cluster.Metadata().Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	require.NoError(t, err)
	defer watcher.Stop()
	seen, ok := (<-watcher.ResultChan()).Object.(*metav1.PartialObjectMetadata)
	require.True(t, ok)
	assert.Equal(t, name, seen.Name)
}
