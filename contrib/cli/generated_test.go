package cli_test

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestKeepGenerated(t *testing.T) {
	t.Parallel()
	u, chart := online(t), t.TempDir()
	require.NoError(t, os.CopyFS(chart, fstest.MapFS{
		"Chart.yaml":            {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")},
		"templates/secret.yaml": {Data: []byte("{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ randAlpha 20 }} }}")},
	}))
	password := func() string {
		live, err := u.cluster.Typed.CoreV1().Secrets(u.namespace).Get(t.Context(), "db", metav1.GetOptions{})
		require.NoError(t, err)
		return string(live.Data["password"])
	}
	u.ok("install", "web", chart)
	first := password()
	out := u.ok("upgrade", "web", chart, "--dry-run")
	assert.Contains(t, out.stdout+out.stderr, "Secret/db: the chart has generated password anew")

	u.ok("upgrade", "web", chart, "--keep-generated")
	u.ok("upgrade", "web", chart)
	assert.Equal(t, "1 superseded, 2 deployed", u.history("web"))
	assert.Equal(t, first, password())

	u.ok("upgrade", "web", chart, "--regenerate", "Secret/db:password")
	assert.NotEqual(t, first, password())
	u.typing(configMap("a", "b")).fails("--keep-generated does not apply", "upgrade", "web", "-", "--keep-generated")
}
