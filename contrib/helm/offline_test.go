package helm_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/manifest"
)

func TestOfflineLookup(t *testing.T) {
	t.Parallel()
	objects, _, err := manifest.Parse("live.yaml", []byte(`
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: kept}}
---
{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: other}, data: {password: b3RoZXI=}}
---
{apiVersion: v1, kind: Node, metadata: {name: one, uid: "1"}, status: {nodeInfo: {architecture: arm64}}}`), manifest.WithServerFields(true))
	require.NoError(t, err)
	chart := chartFS("1.0.0", "templates/config.yaml", configMap(`
  own: {{ (lookup "v1" "Secret" .Release.Namespace "db").data.password | b64dec }}
  other: {{ (lookup "v1" "Secret" "other" "db").data.password | b64dec }}
  lists: "{{ len (lookup "v1" "Secret" "other" "").items }} {{ len (lookup "v1" "Secret" "" "").items }} {{ len (lookup "v1" "Pod" "" "").items }}"
  status: {{ (lookup "v1" "Node" "" "one").status.nodeInfo.architecture }}
  absent: "{{ len (lookup "v1" "Secret" "third" "db") }} {{ len (lookup "example.com/v1" "Secret" "other" "db") }}"`))
	for _, src := range []manifest.Source{helm.FS(chart, "."), helm.FS(chart, ".", helm.WithIsolation(isolate.Limits{}))} {
		assert.Equal(t, map[string]string{"own": "kept", "other": "other", "lists": "1 2 0", "status": "arm64", "absent": "0 0"},
			configData(t, render(t, src, manifest.Input{Name: "web", Namespace: "shop", Lookup: objects})))
	}
	assert.Contains(t, objects[0].Object, "stringData", "the input is not changed")
}

func TestOfflineVersionIsThatOfAProgram(t *testing.T) {
	t.Parallel()
	module, err := os.ReadFile("../go.mod")
	require.NoError(t, err)
	minor := string(regexp.MustCompile(`k8s.io/client-go v0\.(\d+)`).FindSubmatch(module)[1])
	src := helm.FS(chartFS("1.0.0", "Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, kubeVersion: '>=1.30.0-0'}",
		"templates/config.yaml", configMap(`version: {{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}`)), ".")
	assert.Equal(t, "v1."+minor+".0 "+minor, configData(t, render(t, src, manifest.Input{Name: "web", Namespace: "shop"}))["version"])
}
