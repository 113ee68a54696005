//go:build e2e

// Package e2e tests davit on a cluster whose containers really run. It needs the build tag e2e, and three variables:
// KUBECONFIG names the cluster, and DAVIT_E2E_IMAGE and DAVIT_E2E_POSTGRES_IMAGE images of busybox and of PostgreSQL 15
// that its nodes have or can pull.
// Each test works in a new namespace, which it deletes afterwards.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/internal/testcluster/kubelettest"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for the kubelet, so more of them than there are cores can run at once.
	_ = flag.Set("test.parallel", "16")
	os.Exit(m.Run())
}

// site is one test's release, in a namespace of its own.
type site struct {
	*testing.T
	image   string
	key     release.Key
	config  *rest.Config
	typed   kubernetes.Interface
	client  *davit.Client
	traffic *faults.Transport
}

func begin(t *testing.T) *site {
	t.Parallel()
	s := &site{T: t, image: os.Getenv("DAVIT_E2E_IMAGE")}
	require.NotEmpty(t, s.image, "set DAVIT_E2E_IMAGE to a busybox image, such as busybox:1.37")
	require.NotEmpty(t, os.Getenv("KUBECONFIG"), "set KUBECONFIG to the kubeconfig of a cluster for tests, such as one that kind made")
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	require.NoError(t, err)
	cfg.QPS, s.config = -1, cfg
	s.typed, err = kubernetes.NewForConfig(cfg)
	require.NoError(t, err)
	cfg, s.traffic = faults.Wrap(cfg)
	s.client, err = davit.New(cfg, davit.WithTimeout(4*time.Minute))
	require.NoError(t, err)

	namespaces := s.typed.CoreV1().Namespaces()
	ns, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "davit-e2e-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, namespaces.Delete(context.Background(), ns.Name, metav1.DeleteOptions{})) })
	s.key = release.Key{Namespace: ns.Name, Name: "app"}
	testcluster.Eventually(t, "the namespace's account", func() bool {
		_, err := s.typed.CoreV1().ServiceAccounts(ns.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
	return s
}

func TestKubeletBehavesAsTheSimulatedOne(t *testing.T) {
	s := begin(t)
	kubelettest.Run(t, s.typed, s.key.Namespace, s.image)
}

// source replaces $IMAGE.
func (s *site) source(docs ...string) manifest.Source {
	return manifest.YAML([]byte(strings.ReplaceAll(strings.Join(docs, "\n---\n"), "$IMAGE", s.image)))
}

func (s *site) deploy(src manifest.Source, opts ...upgrade.Option) (*release.Result, error) {
	return upgrade.New(s.client, upgrade.WithInstall(true)).Upgrade(s.Context(), s.key, src, opts...)
}

func (s *site) must(res *release.Result, err error) *release.Result {
	s.Helper()
	require.NoError(s, err)
	return res
}

// failure requires that a run failed early, and returns the first cause.
func (s *site) failure(_ *release.Result, err error) wait.Cause {
	s.Helper()
	var unready *wait.Error
	require.ErrorIs(s, err, wait.ErrFailed)
	require.ErrorAs(s, err, &unready)
	require.NotEmpty(s, unready.Statuses[0].Causes, err)
	return unready.Statuses[0].Causes[0]
}

// pods returns the pods of a workload that are not being deleted.
func (s *site) pods(app string) []corev1.Pod {
	s.Helper()
	list, err := s.typed.CoreV1().Pods(s.key.Namespace).List(s.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(s, err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// says requires that a workload has one pod, and returns what its container app has printed.
func (s *site) says(app string) string {
	s.Helper()
	pods := s.pods(app)
	require.Len(s, pods, 1)
	var text []byte
	testcluster.Eventually(s, "the log of "+app, func() bool {
		var err error
		text, err = s.typed.CoreV1().Pods(s.key.Namespace).GetLogs(pods[0].Name, &corev1.PodLogOptions{Container: "app"}).DoRaw(s.Context())
		return err == nil && len(text) > 0
	})
	return strings.TrimSpace(string(text))
}

func (s *site) history() (statuses []release.Status) {
	s.Helper()
	revisions, err := s.client.History(s.Context(), s.key)
	require.NoError(s, err)
	for _, rev := range revisions {
		statuses = append(statuses, rev.Status)
	}
	return statuses
}

// container is one that runs a shell script. The fields are added to it.
func container(name, script string, fields ...string) string {
	return fmt.Sprintf(`{name: %s, image: "$IMAGE", command: [sh, -c, %q], %s}`, name, script, strings.Join(fields, ", "))
}

// server is a container app that prints a text, and is ready once it serves HTTP.
func server(text string, fields ...string) string {
	return container("app", "echo "+text+"; echo up >/tmp/index.html; exec httpd -f -p 8080 -h /tmp",
		append(fields, "readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 30}")...)
}

// podSpec has one container. The fields are added to it.
func podSpec(container string, fields ...string) string {
	return fmt.Sprintf("{terminationGracePeriodSeconds: 1, containers: [%s], %s}", container, strings.Join(fields, ", "))
}

func workload(kind, name, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: %s}}}`, kind, name, spec)
}

func web(container string) string { return workload("Deployment", "web", podSpec(container)) }

// mistyped gives a container an image whose name is invalid.
func mistyped(container string) string { return strings.Replace(container, "$IMAGE", "BusyBox", 1) }
