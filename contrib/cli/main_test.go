package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/contrib/internal/testservers"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

const chart = "testdata/chart"

var (
	env     testcluster.Shared
	servers testservers.Shared
)

func TestMain(m *testing.M) {
	// No test may find the cluster, or the registry logins, of whoever runs it.
	for name, value := range map[string]string{"KUBECONFIG": os.DevNull, "KUBERNETES_SERVICE_HOST": "", "DOCKER_CONFIG": "testdata",
		"HELM_REPOSITORY_CONFIG": os.DevNull, "HELM_REGISTRY_CONFIG": os.DevNull} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	code := m.Run()
	env.Stop()
	servers.Stop()
	os.Exit(code)
}

// user runs commands.
type user struct {
	t         *testing.T
	cluster   *testcluster.Cluster
	namespace string
	flags     []string
	stdin     string
	tree      func() *cobra.Command
}

// offline returns a user without a cluster. Pods need not settle, unless a test gives the flag.
func offline(t *testing.T) user {
	return user{t: t, tree: func() *cobra.Command { return cli.New(cli.WithClientOptions(davit.WithWait(true, wait.WithSettle(0)))) }}
}

// online returns a user with a kubeconfig, and a namespace of their own.
func online(t *testing.T) user {
	t.Helper()
	u := offline(t)
	u.cluster = env.Get(t)
	u.namespace = u.cluster.Namespace(t)
	return u.with("--kubeconfig", u.cluster.Kubeconfig(t), "-n", u.namespace)
}

// with returns a user who adds the flags to each command.
func (u user) with(flags ...string) user {
	u.flags = append(u.flags[:len(u.flags):len(u.flags)], flags...)
	return u
}

func (u user) typing(stdin string) user {
	u.stdin = stdin
	return u
}

type output struct {
	stdout, stderr string
	code           int
}

func (u user) run(args ...string) output {
	var stdout, stderr bytes.Buffer
	cmd := u.tree()
	cmd.SetArgs(u.with(args...).flags)
	cmd.SetIn(strings.NewReader(u.stdin))
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	code := cli.ExitCode(cmd.ExecuteContext(u.t.Context()))
	return output{stdout.String(), stderr.String(), code}
}

func (u user) exits(code int, args ...string) output {
	u.t.Helper()
	out := u.run(args...)
	require.Equal(u.t, code, out.code, "%v\n%s%s", args, out.stdout, out.stderr)
	return out
}

func (u user) ok(args ...string) output {
	u.t.Helper()
	return u.exits(0, args...)
}

// fails requires a failure whose message holds want.
func (u user) fails(want string, args ...string) output {
	u.t.Helper()
	out := u.exits(1, args...)
	require.Contains(u.t, out.stderr, want, args)
	return out
}

func decode[T any](t *testing.T, out output) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(out.stdout), &value), out.stdout)
	return value
}

// history returns the revisions as "1 superseded, 2 deployed".
func (u user) history(args ...string) string {
	u.t.Helper()
	var revisions []string
	for _, rev := range decode[[]release.Summary](u.t, u.ok(append([]string{"history", "-o", "json"}, args...)...)) {
		revisions = append(revisions, fmt.Sprint(rev.Revision, " ", rev.Status))
	}
	return strings.Join(revisions, ", ")
}

// live returns a value of a ConfigMap in the cluster, or "absent".
func (u user) live(name, key string) string {
	u.t.Helper()
	found, err := u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Get(u.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "absent"
	}
	require.NoError(u.t, err)
	return found.Data[key]
}

// file writes a file in a folder of its own, and returns its path.
func (u user) file(name, text string) string {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), name)
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (u user) app(documents ...string) string {
	u.t.Helper()
	return u.file("app.yaml", strings.Join(documents, "\n---\n"))
}

func configMap(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {key: %q}}", name, value)
}

func deployment(name, image string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: main, image: %[2]q}]}`, name, image)
}
