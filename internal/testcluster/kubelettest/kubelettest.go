// Package kubelettest holds what a kubelet does for each of the simulated images, as one test. It runs on the simulated
// kubelet with those images, and in the end-to-end suite on a real one with the programs that they stand for.
package kubelettest

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/davit/davit/internal/testcluster"
)

const patience = 4 * time.Minute

// example is one pod, and what becomes of it.
type example struct {
	name, image string
	policy      corev1.RestartPolicy
	// sidecar gives the image to an init container that keeps running, beside a container that is ready.
	sidecar bool
	// script and probe are the shell commands that the image stands for. Without a script the image itself is at fault.
	script, probe string
	// The pod comes to be in state and in also, in any order, and is not in never until then. These are as describe puts them.
	state, also, never string
	// event is the start of a warning, and log the last line of the log.
	event, log string
}

func examples() []example {
	const (
		always, never, onFailure = corev1.RestartPolicyAlways, corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure

		hello     = "echo starting app; "
		idle      = "exec sleep 3600"
		crash     = "echo " + testcluster.CrashLog + "; exit 1"
		up        = "Running ready: started"
		unready   = "ContainersNotReady"
		backOff   = "BackOff: Back-off restarting failed container app in pod "
		crashLoop = "Running " + unready + ": down again after "
	)
	return []example{
		{name: "ready", image: testcluster.ImageReady, policy: always, script: hello + idle, state: up, log: "starting app"},
		{name: "done", image: testcluster.ImageReady, policy: never, script: hello, state: "Succeeded PodCompleted: Completed 0", log: "starting app"},
		{name: "slow", image: testcluster.ImageSlow, policy: always, script: "sleep 2; touch /tmp/up; " + idle, probe: "test -e /tmp/up", state: up},
		{name: "held", image: testcluster.ImageHeld, policy: always, script: idle, probe: "false", state: "Running " + unready + ": started", never: up,
			event: "Unhealthy: Readiness probe failed"},
		{name: "fail", image: testcluster.ImageFail, policy: never, script: crash, state: "Failed PodFailed: Error 1", log: testcluster.CrashLog},
		{name: "crash", image: testcluster.ImageCrashLoop, policy: always, script: crash, probe: "false", state: crashLoop + "Error 1", never: up,
			event: backOff, log: testcluster.CrashLog},
		{name: "retry", image: testcluster.ImageFail, policy: onFailure, script: crash, probe: "false", state: crashLoop + "Error 1", event: backOff},
		{name: "exits", image: testcluster.ImageExits, policy: always, script: hello + "sleep 2", state: crashLoop + "Completed 0",
			also: up, event: backOff, log: "starting app"},
		{name: "sidecar", image: testcluster.ImageExits, policy: always, sidecar: true, script: "sleep 2", state: crashLoop + "Completed 0", event: backOff},
		{name: "oom", image: testcluster.ImageOOM, policy: always, script: "sleep 2; exec tail /dev/zero", state: crashLoop + "OOMKilled 137",
			also: up, event: backOff},
		{name: "once", image: testcluster.ImageCrashOnce, policy: always, script: "test -e /state/ran && " + idle + "; touch /state/ran; sleep 2; " + crash,
			state: up + ", restarted after Error 1", never: crashLoop},
		{name: "config", image: testcluster.ImageNeedsConfig, policy: always, script: idle, state: "Pending " + unready + ": CreateContainerConfigError",
			event: `Failed: Error: configmap "missing" not found`},
		{name: "pull", image: testcluster.ImagePullFailure, policy: always, state: "Pending " + unready + ": ImagePullBackOff", event: "Failed: Failed to pull image"},
		{name: "invalid", image: testcluster.ImageInvalid, policy: always, state: "Pending " + unready + ": InvalidImageName",
			event: "InspectFailed: Failed to apply default image tag"},
	}
}

// Run makes a pod for each image in the namespace, and requires that the kubelet does with it what a real one was seen
// to do. Given a busybox image, it runs the programs that the simulated images stand for.
func Run(t *testing.T, client kubernetes.Interface, namespace, busybox string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var all sync.WaitGroup
	for _, e := range examples() {
		all.Go(func() { t.Run(e.name, func(t *testing.T) { e.run(ctx, t, client, namespace, busybox) }) })
	}
	all.Wait()
}

func (e example) run(ctx context.Context, t *testing.T, client kubernetes.Interface, namespace, busybox string) {
	pods := client.CoreV1().Pods(namespace)
	made, err := pods.Create(ctx, e.pod(busybox), metav1.CreateOptions{})
	require.NoError(t, err)
	history := &cache.ListWatch{WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
		o.FieldSelector = "metadata.name=" + e.name
		return pods.Watch(ctx, o)
	}}
	var states []string
	was := func(start string) bool {
		return slices.ContainsFunc(states, func(s string) bool { return strings.HasPrefix(s, start) })
	}
	_, err = watchtools.Until(ctx, made.ResourceVersion, history, func(event watch.Event) (bool, error) {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			return false, apierrors.FromObject(event.Object)
		}
		states = append(states, describe(pod))
		return slices.Contains(states, e.state) && was(e.also), nil
	})
	require.NoError(t, err, "the pod never was %q and %q, but %q", e.state, e.also, states)
	assert.False(t, e.never != "" && was(e.never), "the pod was %q", states)

	if e.event != "" {
		testcluster.Eventually(t, "the event "+e.event, func() bool {
			events, err := client.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + e.name})
			require.NoError(t, err)
			return slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return strings.HasPrefix(event.Reason+": "+event.Message, e.event) })
		})
	}
	logs := pods.GetLogs(e.name, &corev1.PodLogOptions{Container: "app"})
	if strings.HasPrefix(e.state, "Pending") {
		assert.ErrorContains(t, logs.Do(ctx).Error(), "is waiting to start")
	} else if e.log != "" {
		testcluster.Eventually(t, "the log "+e.log, func() bool {
			text, _ := logs.DoRaw(ctx)
			return strings.HasSuffix(string(text), e.log+"\n")
		})
	}
}

func (e example) pod(busybox string) *corev1.Pod {
	c := corev1.Container{Name: "app", Image: e.image, Command: []string{"sh", "-c", e.script}, VolumeMounts: []corev1.VolumeMount{{Name: "state", MountPath: "/state"}}}
	main := corev1.Container{Name: "main", Image: testcluster.ImageReady, Command: []string{"sleep", "3600"}}
	switch {
	case busybox == "":
	case e.image == testcluster.ImagePullFailure:
		c.Image = Missing(busybox)
	case e.script != "":
		c.Image, main.Image = busybox, busybox
	}
	if e.probe != "" {
		c.ReadinessProbe = &corev1.Probe{PeriodSeconds: 2, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"sh", "-c", e.probe}}}}
	}
	switch e.image {
	case testcluster.ImageOOM:
		c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
	case testcluster.ImageNeedsConfig:
		c.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "missing"}}}}
	}
	spec := corev1.PodSpec{
		RestartPolicy: e.policy, TerminationGracePeriodSeconds: new(int64(1)), Containers: []corev1.Container{c},
		Volumes: []corev1.Volume{{Name: "state", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
	}
	if e.sidecar {
		c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		spec.InitContainers, spec.Containers = []corev1.Container{c}, []corev1.Container{main}
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: e.name}, Spec: spec}
}

// Missing returns the image with a tag that it does not have.
func Missing(image string) string {
	return regexp.MustCompile(`(:[^/@]*)?(@.*)?$`).ReplaceAllString(image, "") + ":no-such-tag"
}

// describe gives a pod's phase and Ready condition, and the state of its container app.
func describe(pod *corev1.Pod) string {
	var text strings.Builder
	text.WriteString(string(pod.Status.Phase))
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			text.WriteString(" ready")
		} else if c.Type == corev1.PodReady {
			text.WriteString(" " + c.Reason)
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		// During a back-off a real kubelet shows the container as terminated, as waiting, or as each in turn.
		switch s, end := c.State, cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); {
		case c.Name != "app":
			continue
		case c.RestartCount > 0 && end != nil && (s.Terminated != nil || s.Waiting != nil && s.Waiting.Reason == "CrashLoopBackOff"):
			fmt.Fprintf(&text, ": down again after %s %d", end.Reason, end.ExitCode)
			continue
		case s.Waiting != nil:
			text.WriteString(": " + s.Waiting.Reason)
		case s.Terminated != nil:
			fmt.Fprintf(&text, ": %s %d", s.Terminated.Reason, s.Terminated.ExitCode)
		case c.Started != nil && *c.Started:
			text.WriteString(": started")
		}
		if last := c.LastTerminationState.Terminated; last != nil && c.RestartCount > 0 {
			fmt.Fprintf(&text, ", restarted after %s %d", last.Reason, last.ExitCode)
		}
	}
	return text.String()
}
