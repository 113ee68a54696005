//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster/kubelettest"
	"github.com/davit/davit/wait"
)

var idle = container("app", "exec sleep 3600")

// patient is for containers that end after two seconds, which a busy kubelet may take several more to report.
// Its short grace period keeps the failures quick.
func patient() davit.Option {
	return davit.WithWait(true, wait.WithSettle(20*time.Second), wait.WithGrace(time.Second))
}

func (s *site) allPods() wait.Target {
	return wait.Selector(schema.GroupKind{Kind: "Pod"}, s.key.Namespace, labels.Everything())
}

func TestFailuresEndTheRunWithTheirCause(t *testing.T) {
	t.Parallel()
	const last = "echo last words; sleep 2; "
	for name, c := range map[string]struct{ doc, container, says, log string }{
		"exit 0": {web(container("app", last+"exit 0")), "app", "exit code 0", "last words"},
		"memory": {
			workload("StatefulSet", "db", podSpec(container("app", last+"exec tail /dev/zero", "resources: {limits: {memory: 32Mi}}"))),
			"app", "OOMKilled", "last words",
		},
		"sidecar": {
			workload("DaemonSet", "agent", podSpec(server("fine")+", "+container("side", last+"exit 3"))), "side", "exit code 3", "last words",
		},
		"native sidecar of a bare pod": {
			"{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: " +
				podSpec(idle, "initContainers: ["+container("side", last+"exit 4", "restartPolicy: Always")+"]") + "}",
			"side", "exit code 4", "last words",
		},
		"missing configuration": {web(server("never", "envFrom: [{secretRef: {name: missing}}]")), "app", `secret "missing" not found`, ""},
		"missing image":         {web(strings.Replace(idle, "$IMAGE", "$MISSING", 1)), "app", "ImagePull", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t)
			cause := s.failure(s.deploy(s.source(strings.Replace(c.doc, "$MISSING", kubelettest.Missing(s.image), 1)), patient()))
			assert.Equal(t, c.container, cause.Container)
			assert.Contains(t, cause.Reason+": "+cause.Message, c.says)
			assert.Equal(t, c.log, strings.Join(cause.Log, "\n"))
		})
	}
}

func TestContainerThatCrashesOnceAndThenRunsIsASuccess(t *testing.T) {
	s := begin(t)
	once := container("app", "test -e /state/ran && exec sleep 3600; touch /state/ran; sleep 2; exit 1", "volumeMounts: [{name: state, mountPath: /state}]")
	s.must(s.deploy(s.source(workload("Deployment", "web", podSpec(once, "volumes: [{name: state, emptyDir: {}}]"))), patient()))
	pods := s.pods("web")
	require.Len(t, pods, 1)
	assert.EqualValues(t, 1, pods[0].Status.ContainerStatuses[0].RestartCount)
	assert.NotNil(t, pods[0].Status.ContainerStatuses[0].State.Running)
}
