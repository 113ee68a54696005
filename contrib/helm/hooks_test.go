package helm_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
)

// hookList has a Job that comes, by place and by name, before the ConfigMap that it needs.
const hookList = `apiVersion: v1
kind: List
metadata:
  name: farewell
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-weight: "2", helm.sh/hook-delete-policy: hook-failed}
items:
- apiVersion: batch/v1
  kind: Job
  metadata: {name: a-job}
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: sim.test/needs-config, envFrom: [configMapRef: {name: z-config}]}]}}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: z-config}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: early, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-weight: "2"}}}
`

func TestListThatIsAHook(t *testing.T) {
	t.Parallel()
	s, ctx, chart := newSite(t), t.Context(), t.TempDir()
	require.NoError(t, os.CopyFS(chart, chartFS("1.0.0", "templates/hooks.yaml", hookList)))
	printed := manifest.YAML([]byte(s.helm("template", "web", chart)))
	for _, src := range []manifest.Source{helm.Chart(chart), printed} {
		var hooks []string
		for _, h := range render(t, src, input(nil)).Hooks {
			hooks = append(hooks, fmt.Sprint(h.Object.GetName(), h.Phases, h.Weight, h.Delete))
		}
		assert.Equal(t, []string{"early[pre-uninstall] 2 []", "z-config[pre-uninstall] 2 [failed]", "a-job[pre-uninstall] 2 [failed]"}, hooks)
	}

	jobs := s.Typed.BatchV1().Jobs(s.key.Namespace)
	_, err := install.New(s.client).Install(ctx, s.key, helm.Chart(chart))
	require.NoError(t, err)
	_, err = jobs.Get(ctx, "a-job", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), err)
	res, err := install.New(s.client).Uninstall(ctx, s.key)
	require.NoError(t, err)
	assert.Len(t, res.Plan.Hooks, 3)
}
