package wait_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func TestDefault(t *testing.T) {
	const (
		deploy   = "apiVersion: apps/v1, kind: Deployment"
		set      = "apiVersion: apps/v1, kind: StatefulSet"
		daemon   = "apiVersion: apps/v1, kind: DaemonSet"
		aPod     = "apiVersion: v1, kind: Pod"
		custom   = "apiVersion: gateway.networking.k8s.io/v1, kind: Deployment"
		crd      = "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition"
		overdue  = `status: {observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded, lastUpdateTime: "2026-01-01T00:00:10Z"}]}`
		podReady = `status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`
		refused  = `status: {conditions: [{type: NamesAccepted, status: "False", message: '"a" is already in use'}]}`
	)
	writtenAt := func(second string) string {
		return `managedFields: [{time: "2026-01-01T00:00:` + second + `Z", fieldsV1: {"f:spec": {"f:template": {}}}}]`
	}
	for _, c := range []struct {
		kind, metadata, rest string
		want                 wait.State
	}{
		{deploy, "", "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}", wait.Ready},
		{deploy, "", "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}", wait.Progressing},
		{deploy, "", "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1}", wait.Progressing},
		{deploy, "", "status: {observedGeneration: 2, replicas: 1, availableReplicas: 1}", wait.Progressing},
		{deploy, "", "spec: {replicas: 0}", wait.Progressing},
		{deploy, writtenAt("09"), overdue, wait.Failed},
		{deploy, writtenAt("10"), overdue, wait.Progressing},
		{deploy, "", "spec: {replicas: many}", wait.Failed},
		{set, "", "status: {observedGeneration: 2, replicas: 1, readyReplicas: 1}", wait.Progressing},
		{set, "", "spec: {minReadySeconds: 5}, status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, readyReplicas: 1}", wait.Progressing},
		{set, "", "spec: {updateStrategy: {rollingUpdate: {partition: 9}}}, status: {observedGeneration: 2, replicas: 1, readyReplicas: 1}", wait.Ready},
		{daemon, "", "status: {observedGeneration: 2}", wait.Ready},
		{daemon, "", "status: {observedGeneration: 2, desiredNumberScheduled: 1, numberAvailable: 1}", wait.Progressing},
		{aPod, "", "spec: {restartPolicy: Always}, " + podReady, wait.Ready},
		{aPod, "", "spec: {restartPolicy: OnFailure}, " + podReady, wait.Progressing},
		{aPod, "ownerReferences: [{controller: true}]", "spec: {restartPolicy: Never}, " + podReady, wait.Ready},
		{aPod, "", `status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`, wait.Progressing},
		{"apiVersion: v1, kind: PersistentVolumeClaim", "", "status: {phase: Lost}", wait.Failed},
		{"apiVersion: v1, kind: Service", "", "spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: lb}]}}", wait.Ready},
		{"apiVersion: policy/v1, kind: PodDisruptionBudget", "", "status: {observedGeneration: 1}", wait.Progressing},
		{"apiVersion: v1, kind: Namespace", `deletionTimestamp: "2026-01-01T00:00:00Z"`, "", wait.Terminating},
		{crd, "", "", wait.Progressing},
		{crd, "", "spec: {names: {shortNames: [a]}}, " + refused, wait.Failed},
		{crd, "", "spec: {names: {shortNames: [b]}}, " + refused, wait.Progressing},
		{custom, "", "", wait.Ready},
		{custom, "", "status: {conditions: nonsense, observedGeneration: abc}", wait.Ready},
		{custom, "", `status: {observedGeneration: 1, conditions: [{type: Ready, status: "True"}]}`, wait.Progressing},
		{custom, "", `status: {conditions: [{type: Ready, status: "False"}]}`, wait.Progressing},
		{custom, "", `status: {conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True"}]}`, wait.Progressing},
		{custom, "", `status: {conditions: [{type: Stalled, status: "True", observedGeneration: 1}]}`, wait.Progressing},
	} {
		manifest := fmt.Sprintf("{%s, metadata: {generation: 2, %s}, %s}", c.kind, c.metadata, c.rest)
		assert.Equal(t, c.want, wait.Default(parse(t, manifest)).State, manifest)
	}
	for _, check := range []wait.Check{wait.Default, wait.Exists, wait.Condition("Ready"), wait.Field("a", "b")} {
		assert.Equal(t, wait.Absent, check(nil).State)
	}
}

// Programs built on controller-runtime add their own kinds to client-go's scheme.
func init() {
	scheme.Scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "registered.test", Version: "v1", Kind: "Widget"}, &unstructured.Unstructured{})
}

func TestKindInTheSharedSchemeIsStillCustom(t *testing.T) {
	obj := parse(t, `{apiVersion: registered.test/v1, kind: Widget, status: {conditions: [{type: Ready, status: "False"}]}}`)
	assert.Equal(t, wait.Progressing, wait.Default(obj).State)
}

func TestField(t *testing.T) {
	obj := parse(t, `{kind: Secret, data: {key: hunter2}, status: {size: 3, parts: [{up: true}, {up: false}]}}`)
	for path, want := range map[string]string{"status.size": "3", "{.status.parts[0].up}": "true", "$.data.key": "hunter2"} {
		assert.Equal(t, wait.Ready, wait.Field(path, want)(obj).State, path)
	}
	for _, path := range []string{".status.parts[*].up", ".status.parts[5].up", ".status.none", ".data.key"} {
		v := wait.Field(path, "true")(obj)
		assert.Equal(t, wait.Progressing, v.State, path)
		assert.NotContains(t, v.Message, "hunter2")
	}
	assert.Equal(t, wait.Failed, wait.Field("{.a[", "x")(obj).State)
}

func TestErrorText(t *testing.T) {
	status := wait.Status{Ref: kube.Ref{Kind: "Deployment", Namespace: "shop", Name: "web"}, State: wait.Failed, Message: "down", Causes: []wait.Cause{{
		Pod: "web-1", Container: "app", Reason: "CrashLoopBackOff", Events: []string{"BackOff: again"},
		Log: []string{"\x1b[31mred\x1b[0m\r\x1b]0;title\a hunter2\x00"},
	}}}
	e := &wait.Error{Err: wait.ErrFailed, Statuses: []wait.Status{status}}
	require.Equal(t, `not ready:
  Deployment/shop/web: failed: down
    pod web-1, container app: CrashLoopBackOff
      event: BackOff: again
      log: red hunter2`, e.Error())

	status.Causes[0].Log[0] = strings.Repeat("x", 5000)
	for range 11 {
		e.Statuses = append(e.Statuses, status)
	}
	e.Err = context.DeadlineExceeded
	require.NotContains(t, e.Error(), "hunter2")
	require.NotContains(t, e.Error(), strings.Repeat("x", 500))
	require.True(t, strings.HasPrefix(e.Error(), "timed out") && strings.HasSuffix(e.Error(), "and 2 more"), e)
}
