package compose_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/davittest"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/manifest"
)

// installAndWait returns the ready replicas of each Deployment.
func installAndWait(t *testing.T, path string) (map[string]int32, error) {
	t.Helper()
	c := davittest.New(t)
	key := c.Key("app")
	_, installErr := install.New(c.Client).Install(t.Context(), key, compose.Path(path))
	deployments, err := c.Typed.AppsV1().Deployments(key.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	ready := map[string]int32{}
	for _, d := range deployments.Items {
		ready[d.Name] = d.Status.ReadyReplicas
		_, err := c.Typed.CoreV1().Services(key.Namespace).Get(t.Context(), d.Name, metav1.GetOptions{})
		assert.NoError(t, err, "every service must have its name")
	}
	return ready, installErr
}

func TestInstall(t *testing.T) {
	t.Parallel()
	ready, err := installAndWait(t, "testdata/shop")
	require.NoError(t, err)
	assert.Equal(t, map[string]int32{"db": 1, "web": 2}, ready)
}

func TestServerAcceptsHostSettings(t *testing.T) {
	t.Parallel()
	dir := files{"compose.yaml": app + `    network_mode: host
    pid: host
    privileged: true
    hostname: box
    group_add: [44]
    dns: 192.0.2.1
    dns_opt: ["ndots:1", rotate]
    extra_hosts: ["a:192.0.2.2", "b:192.0.2.2"]
    expose: [80-81, 53/udp]
    shm_size: 64m
    stop_grace_period: 1m
`}.write(t)
	spec := pod(t, render(t, compose.Path(dir)), "Deployment/app")
	assert.True(t, spec.HostNetwork && spec.HostPID && *spec.Containers[0].SecurityContext.Privileged)
	assert.Equal(t, "box", spec.Hostname)
	assert.Equal(t, []int64{44}, spec.SecurityContext.SupplementalGroups)
	assert.Equal(t, "1", *spec.DNSConfig.Options[0].Value)
	assert.Equal(t, []string{"a", "b"}, spec.HostAliases[0].Hostnames)
	assert.Len(t, spec.Containers[0].Ports, 3)
	assert.Equal(t, "64Mi", spec.Volumes[0].EmptyDir.SizeLimit.String())
	assert.Equal(t, int64(60), *spec.TerminationGracePeriodSeconds)

	ready, err := installAndWait(t, dir)
	require.NoError(t, err)
	assert.Equal(t, map[string]int32{"app": 1}, ready)
}

func TestCorpusInstallsOrIsRefused(t *testing.T) {
	t.Parallel()
	dir := corpus.Dir(t)
	for path, want := range map[string]struct {
		ready   map[string]int32
		refusal []string
	}{
		"prometheus-grafana":                   {ready: map[string]int32{"grafana": 1, "prometheus": 1}},
		"voting-app/docker-stack.yml":          {ready: map[string]int32{"db": 1, "redis": 1, "result": 1, "vote": 2, "worker": 2}},
		"voting-app/docker-compose.images.yml": {ready: map[string]int32{"db": 1, "redis": 1, "result": 1, "vote": 1, "worker": 1}},
		"pihole-cloudflared":                   {refusal: []string{"services.pihole.volumes: /etc/pihole/", "use a named volume"}},
		"react-express-mysql":                  {refusal: []string{"services.backend.build", "services.frontend.build", "push the image"}},
		"words":                                {refusal: []string{"test-volume", "declare it under the top-level key volumes"}},
	} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			ready, err := installAndWait(t, filepath.Join(dir, "compose", path))
			if want.refusal == nil {
				require.NoError(t, err)
				assert.Equal(t, want.ready, ready)
				return
			}
			require.ErrorIs(t, err, manifest.ErrInvalid)
			assert.Empty(t, ready)
			for _, text := range want.refusal {
				assert.ErrorContains(t, err, text)
			}
		})
	}
}
