package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/internal/testcluster/programs"
)

// asOperator in the environment makes the test binary the operator, so that a replica is a real process.
const asOperator = "DAVIT_TEST_AS_OPERATOR"

func TestMain(m *testing.M) {
	if os.Getenv(asOperator) != "" {
		main()
		return
	}
	ctrl.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// plane is a cluster, and a proxy that records what the operator asks of it.
type plane struct {
	*testcluster.Cluster
	*faults.Transport
	davit      *davit.Client
	kubeconfig []byte
}

func newPlane(t *testing.T) *plane {
	p := &plane{Cluster: testcluster.New(t)}
	var err error
	p.davit, err = davit.New(p.Config())
	require.NoError(t, err)
	var cfg *rest.Config
	cfg, p.Transport = faults.Wrap(p.Config())
	server, err := url.Parse(cfg.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // a killed replica leaves requests behind
	proxy.Transport, err = rest.TransportFor(cfg)
	require.NoError(t, err)
	front := httptest.NewUnstartedServer(proxy)
	front.EnableHTTP2 = true
	front.StartTLS()
	t.Cleanup(front.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	p.kubeconfig = kubeconfigFor(t, clientcmdapi.Cluster{Server: front.URL, CertificateAuthorityData: authority}, clientcmdapi.AuthInfo{})
	return p
}

func kubeconfigFor(t *testing.T, cluster clientcmdapi.Cluster, user clientcmdapi.AuthInfo) []byte {
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"c": &cluster}, AuthInfos: map[string]*clientcmdapi.AuthInfo{"u": &user},
		Contexts: map[string]*clientcmdapi.Context{"x": {Cluster: "c", AuthInfo: "u"}}, CurrentContext: "x",
	})
	require.NoError(t, err)
	return data
}

// command returns the operator as a process that cannot outlive the test.
func command(t *testing.T, args ...string) *exec.Cmd {
	tether, err := programs.NewTether()
	require.NoError(t, err)
	t.Cleanup(tether.Close)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd, err := tether.Command(self, args...)
	require.NoError(t, err)
	cmd.Env = append(cmd.Environ(), asOperator+"=1")
	return cmd
}

type replica struct {
	*exec.Cmd
	metrics string
}

// startReplica returns once the replica serves its metrics.
func startReplica(t *testing.T, p *plane, args ...string) *replica {
	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, p.kubeconfig, 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	r := &replica{metrics: free.Addr().String()}
	r.Cmd = command(t, append(args, "-kubeconfig", kubeconfig, "-metrics", r.metrics)...)
	output, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	r.Stdout, r.Stderr = output, output
	require.NoError(t, r.Start())
	t.Cleanup(func() {
		_, _, _ = r.Process.Kill(), r.Wait(), output.Close()
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("replica %d:\n%s", r.Process.Pid, text[max(0, len(text)-8000):])
		}
	})
	testcluster.Eventually(t, "the replica to start", func() bool { return r.metric("go_goroutines") > 0 })
	return r
}

// metric returns the value of a series, or 0.
func (r *replica) metric(series string) int {
	resp, err := http.Get("http://" + r.metrics + "/metrics")
	if err != nil {
		return 0
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body)
	return numberAfter(series, text)
}

// peakMiB returns 0 on a system without /proc.
func (r *replica) peakMiB() int {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Process.Pid))
	return numberAfter("VmHWM:", text) >> 10
}

func numberAfter(prefix string, text []byte) (n int) {
	if m := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(prefix) + `\s+(\d+)`).FindSubmatch(text); m != nil {
		n, _ = strconv.Atoi(string(m[1]))
	}
	return n
}
