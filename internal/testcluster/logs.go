package testcluster

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/testcluster/faults"
)

func (c *Cluster) withLogs(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return logTransport{cluster: c, next: next} })
	return cfg
}

// logTransport makes up pod logs. The server sees each request first, so that the caller's rights count;
// it has no address to dial for them.
type logTransport struct {
	cluster *Cluster
	next    http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t logTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t logTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	isLog, _ := path.Match("/api/v1/namespaces/*/pods/*/log", req.URL.Path)
	if err != nil || !isLog || resp.StatusCode/100 == 4 {
		return resp, err
	}
	_ = resp.Body.Close()
	parts := strings.Split(req.URL.Path, "/")
	pod, err := t.cluster.Typed.CoreV1().Pods(parts[4]).Get(req.Context(), parts[6], metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	container := req.URL.Query().Get("container")
	text := simulatedLog(pod, container)
	if text == "" {
		return faults.Respond(req, apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q is waiting to start", container, pod.Name)))
	}
	return &http.Response{
		Status: "200 OK", StatusCode: http.StatusOK, Request: req, Header: http.Header{"Content-Type": {"text/plain"}},
		Body: io.NopCloser(strings.NewReader(text)), ContentLength: int64(len(text)),
	}, nil
}

func simulatedLog(pod *corev1.Pod, container string) string {
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if container != "" && c.Name != container {
			continue
		}
		if end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); end != nil && end.Reason == "Error" {
			return "starting " + c.Name + "\n" + CrashLog + "\n"
		}
		if c.State.Waiting == nil || c.RestartCount > 0 {
			return "starting " + c.Name + "\n"
		}
	}
	return ""
}
