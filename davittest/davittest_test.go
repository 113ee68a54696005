package davittest_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/davit/davit"
	"github.com/davit/davit/davittest"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestImages(t *testing.T) {
	t.Parallel()
	const repository = "registry.test:5000/shop"
	c, other := davittest.New(t), davittest.New(t)
	assert.Equal(t, c.Config().Host, other.Config().Host)
	c.SetImage(repository, davittest.Crashes)
	c.SetImage(repository+":good", davittest.Ready)
	deploy := func(key release.Key, image string) error {
		_, err := install.New(c.Client, davit.WithCreateNamespace(true)).Install(t.Context(), key, web(image))
		return err
	}

	assert.ErrorContains(t, deploy(c.Key("web"), repository+":1"), davittest.CrashLog)
	assert.NoError(t, deploy(other.Key("web"), repository+":1"), "another test's namespace")
	assert.ErrorIs(t, deploy(release.Key{Namespace: c.Namespace + "-a", Name: "web"}, repository+"@sha256:00"), wait.ErrFailed)
	assert.NoError(t, deploy(release.Key{Namespace: c.Namespace + "-b", Name: "web"}, repository+":good"))

	c.SetImage(repository, davittest.Ready)
	testcluster.Eventually(t, "the pod that exists to recover", func() bool {
		d, err := c.Typed.AppsV1().Deployments(c.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && d.Status.ReadyReplicas == 1
	})
}

func TestFailRequest(t *testing.T) {
	t.Parallel()
	c := davittest.New(t)
	get := func() error {
		_, err := c.Client.Cluster().Typed().CoreV1().Namespaces().Get(t.Context(), c.Namespace, metav1.GetOptions{})
		return err
	}
	require.NoError(t, get())
	c.FailRequest(2, http.StatusForbidden)
	assert.NoError(t, get())
	assert.True(t, apierrors.IsForbidden(get()))
	assert.NoError(t, get())
	assert.Equal(t, 4, c.Requests())

	claim := manifest.YAML([]byte("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"))
	c.FailRequest(1, http.StatusInternalServerError)
	_, err := install.New(c.Client).Install(t.Context(), c.Key("db"), claim)
	assert.ErrorContains(t, err, "davittest has made this request fail")
	c.FailRequest(5, http.StatusServiceUnavailable)
	_, err = install.New(c.Client).Install(t.Context(), c.Key("db"), claim)
	assert.NoError(t, err)
}

func TestFakeClientsetPointsHere(t *testing.T) {
	t.Parallel()
	cluster, err := kube.FromClients(kube.Clients{Typed: fake.NewSimpleClientset(), Dynamic: dynamicfake.NewSimpleDynamicClient(runtime.NewScheme())})
	require.NoError(t, err)
	client, err := davit.NewForCluster(cluster)
	require.NoError(t, err)
	_, err = install.New(client).Install(t.Context(), release.Key{Namespace: "shop", Name: "web"}, web("web"))
	assert.ErrorContains(t, err, "davit/davittest")
}

func TestNothingOutlivesTheProcess(t *testing.T) {
	t.Parallel()
	const inChild = "DAVIT_TEST_CHILD"
	if os.Getenv(inChild) != "" {
		fmt.Println("server", davittest.New(t).Config().Host)
		return
	}
	temporary := t.TempDir()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), inChild+"=1", "TMPDIR="+temporary)
	out, err := child.CombinedOutput()
	require.NoError(t, err, string(out))
	server, err := url.Parse(string(regexp.MustCompile(`https://\S+`).Find(out)))
	require.NoError(t, err)
	require.NotEmpty(t, server.Port())
	testcluster.Eventually(t, "the server and its files to go", func() bool {
		conn, err := net.Dial("tcp", server.Host)
		if err == nil {
			_ = conn.Close()
		}
		left, _ := os.ReadDir(temporary)
		return err != nil && len(left) == 0
	})
}
