package main

import (
	"context"
	"log"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/davittest"
	"github.com/davit/davit/examples/internal/demo"
)

func requireWholeTour(t *testing.T, out string) {
	t.Helper()
	require.Regexp(t, `pod web-\S+, container nginx: InvalidImageName`, out)
	require.Contains(t, out, `
   1  install   superseded  nginx:1.27-alpine
   2  upgrade   superseded  nginx:1.28-alpine
   3  upgrade   failed      Nginx:1.29-alpine
   4  rollback  deployed    nginx:1.28-alpine
`)
}

func TestWithoutFlags(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), log.New(&out, "", 0), "", tour), &out)
	require.Contains(t, out.String(), "pods are simulated")
	requireWholeTour(t, out.String())
	t.Log(&out)
}

// interrupter cancels the tour when it reaches its second step.
type interrupter struct{ cancel context.CancelFunc }

func (i interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), "2. Upgrade") {
		i.cancel()
	}
	return len(p), nil
}

func TestWithKubeconfigLeavesNothing(t *testing.T) {
	t.Parallel()
	cluster := davittest.New(t)
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), log.New(&out, "", 0), cluster.Kubeconfig(), tour), &out)
	require.NotContains(t, out.String(), "simulated")
	requireWholeTour(t, out.String())

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.ErrorIs(t, demo.Run(ctx, log.New(interrupter{cancel}, "", 0), cluster.Kubeconfig(), tour), context.Canceled)

	namespaces, err := cluster.Typed.CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, ns := range namespaces.Items {
		require.False(t, strings.HasPrefix(ns.Name, "quickstart-") && ns.DeletionTimestamp == nil, "%s is left", ns.Name)
	}
}

func TestMissingKubeconfig(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "none")
	require.ErrorContains(t, demo.Run(t.Context(), log.New(&strings.Builder{}, "", 0), missing, tour), missing)
}
