package demo

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func TestMainTakesItsFlag(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, []byte(`{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "http://127.0.0.1:1"}}]}`), 0o600))
	args := os.Args
	defer func() { os.Args = args }()
	os.Args = []string{"example", "-kubeconfig", path}

	var host string
	Main(func(_ context.Context, _ *log.Logger, cfg *rest.Config) error { host = cfg.Host; return nil })
	require.Equal(t, "http://127.0.0.1:1", host)
}
