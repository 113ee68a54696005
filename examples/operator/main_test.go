package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestTour(t *testing.T) {
	t.Parallel()
	out, err := command(t).CombinedOutput()
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), "pods are simulated")
	assert.Contains(t, string(out), "the operator has uninstalled it")
}

// parseKubeconfig makes no request, and the server named here is never contacted.
func TestOnlyInlineCredentialsAreTaken(t *testing.T) {
	cluster := clientcmdapi.Cluster{Server: "https://cluster.invalid"}
	cfg, err := parseKubeconfig(kubeconfigFor(t, cluster, clientcmdapi.AuthInfo{Token: "hunter2"}))
	require.NoError(t, err)
	assert.Equal(t, "hunter2", cfg.BearerToken)

	for _, c := range []struct {
		want       string
		kubeconfig []byte
	}{
		{"credential plugin", kubeconfigFor(t, cluster, clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{Command: "plugin"}})},
		{"credential plugin", kubeconfigFor(t, cluster, clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc"}})},
		{"refers to a file", kubeconfigFor(t, cluster, clientcmdapi.AuthInfo{TokenFile: t.TempDir()})},
		{"refers to a file", kubeconfigFor(t, cluster, clientcmdapi.AuthInfo{ClientKey: t.TempDir()})},
		{"not a kubeconfig", []byte("users: hunter2")},
		{"no configuration", nil},
	} {
		_, err := parseKubeconfig(c.kubeconfig)
		require.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
