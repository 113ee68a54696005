package cli_test

import (
	"context"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/manifest"
)

func TestCheck(t *testing.T) {
	t.Parallel()
	u := online(t)
	good := u.app(configMap("site", "a"), deployment("web", "web"))
	assert.Equal(t, "nothing stands in the way\n", u.ok("check", "web", good).stdout)
	u.fails("there is no release", "history", "web")

	chart := u.folder("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, kubeVersion: '>=1.99.0-0'}", "templates/a.yaml",
		`{apiVersion: example.test/v1, kind: Widget, metadata: {name: {{ .Values.name }}{{ len (lookup "v1" "Node" "" "none") }} }}`)
	report := decode[diagnose.CheckReport](t, u.fails("2 obstacles would fail the run", "check", "web", chart, "--set", "name=given", "-o", "json"))
	require.Len(t, report.Findings, 2)
	assert.Equal(t, "given0", report.Findings[0].Ref.Name)
	assert.Contains(t, report.Findings[1].Problem, "needs Kubernetes >=1.99.0-0")

	out := u.exits(1, "check", "web", chart, "--set", "name=given", "--role")
	assert.Contains(t, out.stderr, "Remedy: upgrade the cluster")
	roles, _, err := manifest.Parse("roles", []byte(out.stdout))
	require.NoError(t, err)
	require.Len(t, roles, 2)
	assert.Equal(t, "ClusterRole Role", roles[0].GetKind()+" "+roles[1].GetKind(), "the chart looks up a node")

	u.tree = func() *cobra.Command {
		return cli.New(cli.WithCheck("licence", func(context.Context, diagnose.CheckInput) ([]diagnose.Finding, error) {
			return []diagnose.Finding{{Warning: true, Problem: "it ends soon", Remedy: "renew it"}}, nil
		}))
	}
	assert.Equal(t, "WARN  licence: it ends soon\n      Remedy: renew it\n0 failures, 1 warning\n", u.ok("check", "web", good).stdout)
}
