package helm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

const numbers = "{size: 2000000, small: 3, whole: 3e6, half: 0.5, list: [1, 4000000]}"

// numbersChart returns a chart that prints the type of each value, and a file with numbers.
func numbersChart(t *testing.T) (chart, file string) {
	t.Helper()
	chart, file = t.TempDir(), filepath.Join(t.TempDir(), "values.yaml")
	require.NoError(t, os.CopyFS(chart, chartFS("1.0.0", "templates/config.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: web-web}, data: {
{{- range $k, $v := omit .Values "list" }} {{ $k }}: '{{ printf "%T %v" $v $v }}', {{ end }}
list: '{{ range .Values.list }}{{ printf "%T %v;" . . }}{{ end }}'}}`)))
	require.NoError(t, os.WriteFile(file, []byte(numbers), 0o600))
	return chart, file
}

func numbersWith(t *testing.T, assignments ...string) manifest.Values {
	t.Helper()
	values, err := manifest.ParseValues("values.yaml", []byte(numbers))
	require.NoError(t, err)
	values, err = helm.SetTyped(values, assignments...)
	require.NoError(t, err)
	return values
}

func TestNumbersOfAReleaseOfOurOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	chart, _ := numbersChart(t)
	for _, values := range []manifest.Values{numbersWith(t, "count=3,list[2]=0"), nil} {
		res, err := upgrade.New(s.client, upgrade.WithInstall(true)).Upgrade(t.Context(), s.key, helm.Chart(chart), davit.WithValues(values))
		require.NoError(t, err)
		assert.Equal(t, values != nil, res.Changed)
		assert.Equal(t, map[string]string{
			"count": "int64 3", "size": "int64 2000000", "small": "float64 3", "whole": "int64 3000000", "half": "float64 0.5",
			"list": "float64 1;int64 4000000;int64 0;",
		}, s.config())
	}
}

func TestNumbersOfAnImportedReleaseAreHelms(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	chart, file := numbersChart(t)
	const set = "count=3,big=5000000,list[2]=0"
	s.helm("install", "web", chart, "-f", file, "--set", set)
	given := s.config()
	require.Equal(t, "float64 2e+06", given["size"])
	s.helm("upgrade", "web", chart)
	reused := s.config()
	require.NoError(t, helm.Import(ctx, s.client, s.key))

	upgraded := func(client *davit.Client, values manifest.Values) map[string]string {
		t.Helper()
		_, err := upgrade.New(client).Upgrade(ctx, s.key, helm.Chart(chart), davit.WithValues(values))
		require.NoError(t, err)
		return s.config()
	}
	assert.Equal(t, reused, upgraded(s.client, nil))
	upgraded(s.client, manifest.Values{})
	assert.Equal(t, given, upgraded(s.client, numbersWith(t, set)), "after a revision without values")
	_, err := rollback.New(s.client).Rollback(ctx, s.key, 2)
	require.NoError(t, err)
	assert.Equal(t, given, upgraded(s.client, numbersWith(t, set)), "after a rollback")

	other, err := davit.NewForCluster(s.client.Cluster(), davit.WithStorage(storage.Memory()))
	require.NoError(t, err)
	require.NoError(t, s.client.CopyTo(ctx, s.key, other))
	assert.Equal(t, given, upgraded(other, nil), "in a copy")
}
