package helm_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/install"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

const suite = `
{{- define "pod" }}
---
apiVersion: v1
kind: Pod
metadata: {name: {{ index . 0 }}, annotations: { {{ index . 2 }} }}
spec: {restartPolicy: Never, containers: [{name: main, image: sim.test/{{ index . 1 }}}]}
{{- end }}
{{ template "pod" list "legacy" "ready" "helm.sh/hook: test-success" }}
{{ template "pod" list "spent" "ready" "helm.sh/hook: test, helm.sh/hook-delete-policy: hook-succeeded" }}
{{ template "pod" list "broken" "fail" "helm.sh/hook: test, helm.sh/hook-weight: '1', helm.sh/hook-delete-policy: hook-failed" }}
{{ template "pod" list "after" "ready" "helm.sh/hook: test, helm.sh/hook-weight: '2'" }}
{{ template "pod" list "negative" "fail" "helm.sh/hook: test-failure" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: z-fixture, annotations: {helm.sh/hook: test, helm.sh/hook-weight: "-1"}}}
`

// left returns the objects of the suite that exist.
func (s *site) left() (names []string) {
	pods, err := s.Typed.CoreV1().Pods(s.key.Namespace).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			names = append(names, pod.Name)
		}
	}
	if _, err := s.Typed.CoreV1().ConfigMaps(s.key.Namespace).Get(s.t.Context(), "z-fixture", metav1.GetOptions{}); err == nil {
		names = append(names, "z-fixture")
	}
	return names
}

func TestTestsRunAsHelmsDo(t *testing.T) {
	t.Parallel()
	ctx, chart := t.Context(), t.TempDir()
	require.NoError(t, os.CopyFS(chart, chartFS("1.0.0", "templates/tests/suite.yaml", suite)))
	theirs, ours := newSite(t), newSite(t)
	theirs.helm("install", "web", chart)
	_, err := install.New(ours.client).Install(ctx, ours.key, helm.Chart(chart))
	require.NoError(t, err)
	for _, filter := range []string{"name=legacy,name=spent", "!name=legacy", "!name=broken"} {
		failure := theirs.command("test", "web", "--filter", filter).Run()
		_, err := ours.client.Test(ctx, ours.key, davit.WithTestFilter(strings.Split(filter, ",")...))
		assert.Equal(t, failure != nil, err != nil, "%s: %v, %v", filter, failure, err)
		assert.Equal(t, theirs.left(), ours.left(), filter)
	}
	assert.Equal(t, []string{"after", "legacy", "z-fixture"}, ours.left())

	require.NoError(t, helm.Import(ctx, theirs.client, theirs.key))
	res, err := theirs.client.Test(ctx, theirs.key, davit.WithTestFilter("name=legacy"))
	require.NoError(t, err)
	assert.Equal(t, release.TestPassed, res.Tests[0].Outcome)
	_, err = install.New(theirs.client).Uninstall(ctx, theirs.key)
	require.NoError(t, err)
	assert.Empty(t, theirs.left(), "what Helm's own runs have left goes too")
}

func TestRandomNamesOfTestsAreSteady(t *testing.T) {
	chart := helm.FS(chartFS("1.0.0", "templates/tests.yaml", `{{ range until 2 }}{{ $name := randAlphaNum 5 | lower }}
---
{apiVersion: v1, kind: Pod, metadata: {name: "{{ $name }}-test", annotations: {helm.sh/hook: test}},
  spec: {containers: [{name: "c-{{ randAlpha 8 | lower }}", image: a, args: ["pod {{ $name }}-test"]}]}}
{{ end }}`), ".")
	tests := render(t, chart, input(nil)).Tests
	assert.Equal(t, tests, render(t, chart, input(nil)).Tests)
	require.Len(t, tests, 2)
	assert.NotEqual(t, tests[0].Object.GetName(), tests[1].Object.GetName())
	assert.Contains(t, fmt.Sprint(tests[0].Object.Object["spec"]), "pod "+tests[0].Object.GetName())
}

func TestGeneratedValuesInTestsAreKept(t *testing.T) {
	t.Parallel()
	s, chart := newSite(t), chartFS("1.0.0", "templates/secret.yaml", `{{ $password := randAlphaNum 16 }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ $password | quote }}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "t-{{ randAlpha 5 | lower }}", annotations: {helm.sh/hook: test}}, data: {a: {{ $password | quote }}}}`)
	for _, changed := range []bool{true, false} {
		res, err := upgrade.New(s.client, upgrade.WithInstall(true)).Upgrade(t.Context(), s.key, helm.FS(chart, ".", helm.WithKeepGenerated(true)), davit.WithTest(true))
		require.NoError(t, err)
		assert.Equal(t, changed, res.Changed)
	}
}
