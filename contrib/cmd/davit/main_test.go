//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

const (
	// beDavit in the environment makes the test binary the command.
	beDavit = "DAVIT_TEST_RUN_MAIN"
	// neverReady is a Deployment: without controllers, a wait for it does not end.
	neverReady = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: web}]}}}}`
)

var env = testcluster.Shared{Options: []testcluster.Option{testcluster.WithoutControllers()}}

func TestMain(m *testing.M) {
	if os.Getenv(beDavit) != "" {
		main()
	}
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

func davit(t *testing.T, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env, cmd.Stdin = []string{beDavit + "=1", "KUBECONFIG=" + kubeconfig}, strings.NewReader(neverReady)
	return cmd
}

// start starts cmd, and returns a function that waits until it has written some text to its error stream.
func start(t *testing.T, cmd *exec.Cmd) (await func(text string)) {
	t.Helper()
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	cmd.Stderr = stderr
	require.NoError(t, cmd.Start())
	require.NoError(t, stderr.Close())
	return func(text string) {
		t.Helper()
		testcluster.Eventually(t, text, func() bool {
			written, err := os.ReadFile(stderr.Name())
			return err == nil && strings.Contains(string(written), text)
		})
	}
}

func TestSignalStopsARunCleanly(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			kubeconfig, namespace := env.Get(t).Kubeconfig(t), env.Get(t).Namespace(t)
			var stdout strings.Builder
			cmd := davit(t, kubeconfig, "install", "web", "-", "-n", namespace, "--lock-ttl", "1h", "-o", "json")
			cmd.Stdout = &stdout
			start(t, cmd)("waiting Deployment/")
			require.NoError(t, cmd.Process.Signal(signal))
			require.EqualError(t, cmd.Wait(), "exit status 1")
			var result release.Result
			require.NoError(t, json.Unmarshal([]byte(stdout.String()), &result))
			assert.Equal(t, release.StatusInterrupted, result.Release.Status)

			history, err := davit(t, kubeconfig, "history", "web", "-n", namespace).Output()
			require.NoError(t, err)
			assert.Regexp(t, `\n1 .* interrupted `, string(history))
			// A lock that was left would hold for an hour.
			out, err := davit(t, kubeconfig, "install", "web", "-", "-n", namespace, "--wait=false", "--lock-timeout", "0s").CombinedOutput()
			require.NoError(t, err, string(out))
		})
	}
}

func TestRunOutlivesTheReaderOfItsProgress(t *testing.T) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	defer func() { _ = writer.Close() }()
	cmd := davit(t, env.Get(t).Kubeconfig(t), "install", "web", "-", "-n", env.Get(t).Namespace(t), "--wait=false")
	cmd.Stderr = writer
	out, err := cmd.Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "STATUS: deployed")
}

func TestSecondSignalKills(t *testing.T) {
	t.Parallel()
	cluster := env.Get(t)
	server, err := url.Parse(cluster.Config().Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(cluster.Config())
	require.NoError(t, err)
	var silent atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if silent.Load() {
			<-t.Context().Done()
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	kubeconfig := filepath.Join(t.TempDir(), "config")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, namespace: %s}}], clusters: [{name: c, cluster: {server: %q}}]}`, cluster.Namespace(t), front.URL), 0o600))

	cmd := davit(t, kubeconfig, "install", "web", "-", "--lock-ttl", "1h")
	await := start(t, cmd)
	await("waiting Deployment/")
	silent.Store(true) // so that recording the outcome hangs
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	await("stopping")
	var ended atomic.Bool
	go func() {
		_ = cmd.Wait()
		ended.Store(true)
	}()
	// The command lets go of the signal a moment after the first one, and nothing shows when.
	testcluster.Eventually(t, "the end of the process", func() bool {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		return ended.Load()
	})
	assert.Equal(t, "signal: terminated", cmd.ProcessState.String())
}

func TestSignalStopsARendering(t *testing.T) {
	t.Parallel()
	// The chart's schema is asked for by the child process, which shows that it is at work.
	asked := make(chan struct{})
	schemas := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "true")
		close(asked)
	}))
	defer schemas.Close()
	chart := t.TempDir()
	require.NoError(t, os.CopyFS(chart, fstest.MapFS{
		"Chart.yaml":         {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")},
		"values.schema.json": {Data: fmt.Appendf(nil, `{"$ref": %q}`, schemas.URL)},
		"templates/a.yaml":   {Data: []byte(`{{ range until 100000 }}{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}{{ end }}`)},
	}))
	cmd := davit(t, os.DevNull, "template", "web", chart, "--render-cpu=1h")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	await := start(t, cmd)
	<-asked
	require.NoError(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
	require.EqualError(t, cmd.Wait(), "exit status 1")
	await("terminated")
	assert.ErrorIs(t, syscall.Kill(-cmd.Process.Pid, 0), syscall.ESRCH, "no process of the group is left")
}
