package helm_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func TestWhatAChartMadeOnceSurvivesItsUpgrades(t *testing.T) {
	t.Parallel()
	for _, tool := range []string{"davit", "helm"} {
		t.Run("installed by "+tool, func(t *testing.T) {
			t.Parallel()
			s, dir, ctx := newSite(t), t.TempDir(), t.Context()
			require.NoError(t, os.CopyFS(dir, chartFS("1.0.0",
				"templates/password.yaml", "{{ if .Release.IsInstall }}\napiVersion: v1\nkind: Secret\nmetadata: {name: password, annotations: {helm.sh/hook: pre-install}}\n{{ end }}",
				"charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n",
				"charts/sub/crds/things.yaml", fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s.test}
spec: {group: %[1]s.test, scope: Namespaced, names: {kind: Thing, plural: things}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}
`, s.key.Namespace))))
			if tool == "helm" {
				s.helm("install", "web", dir)
				require.NoError(t, helm.Import(ctx, s.client, s.key))
			} else {
				_, err := install.New(s.client).Install(ctx, s.key, helm.Chart(dir))
				require.NoError(t, err)
			}
			res, err := upgrade.New(s.client).Upgrade(ctx, s.key, helm.Chart(dir))
			require.NoError(t, err)
			assert.Empty(t, res.Plan.Warnings)
			_, err = s.Typed.CoreV1().Secrets(s.key.Namespace).Get(ctx, "password", metav1.GetOptions{})
			assert.NoError(t, err)
		})
	}
}

func TestChartWithEveryTemplateOff(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	chart := helm.FS(chartFS("1.0.0", "templates/config.yaml", "{{ if .Values.enabled }}\n"+configMap("a: b")+"{{ end }}"), ".")
	deploy := func(enabled bool) error {
		_, err := upgrade.New(s.client).Upgrade(t.Context(), s.key, chart, upgrade.WithInstall(true), davit.WithValues(manifest.Values{"enabled": enabled}))
		return err
	}
	require.NoError(t, deploy(false))
	require.NoError(t, deploy(true))
	require.ErrorIs(t, deploy(false), release.ErrInvalid)
	assert.Equal(t, []string{"1 install superseded", "2 upgrade deployed"}, s.history())
}
