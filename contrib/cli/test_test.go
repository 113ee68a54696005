package cli_test

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

func testPod(name, image string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {helm.sh/hook: test}},
  spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}}`, name, image)
}

func TestTestCommandAndFlags(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.flags, u.tree = []string{"-n", u.namespace}, func() *cobra.Command { // the simulated logs do not come through a kubeconfig
		return cli.New(cli.WithConfig(func() (*rest.Config, error) { return u.cluster.Config(), nil }))
	}
	passing := u.app(configMap("a", "1"), testPod("one", testcluster.ImageReady), testPod("two", testcluster.ImageReady))
	assert.NotContains(t, u.ok("template", "web", passing).stdout, "kind: Pod")
	assert.Contains(t, u.ok("template", "web", passing, "--skip-tests=false").stdout, "kind: Pod")

	out := u.ok("install", "web", passing, "--test", "--logs")
	assert.Contains(t, out.stderr, "[one/main] starting main\n")
	assert.Contains(t, out.stdout, "/two passed after ")
	assert.NotContains(t, out.stdout, "starting main")

	out = u.fails(testcluster.CrashLog, "upgrade", "web", u.app(configMap("a", "2"), testPod("one", testcluster.ImageFail)), "--test", "--atomic")
	assert.Contains(t, out.stderr, "--logs prints")
	assert.Equal(t, "1", u.live("a", "key"))

	tests := decode[struct{ Tests []release.TestResult }](t, u.ok("test", "web", "--filter", "!name=one", "-o", "json")).Tests
	require.Len(t, tests, 1)
	assert.Equal(t, "two passed", tests[0].Ref.Name+" "+string(tests[0].Outcome))
	u.fails("the release has one, two", "test", "web", "--filter", "name=three")
	u.fails("--filter is empty", "test", "web", "--filter", "")
	u.ok("upgrade", "web", u.app(configMap("a", "1")))
	assert.Contains(t, u.ok("test", "web").stdout, "TESTS: none")
}
