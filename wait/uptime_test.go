package wait

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTimeBeforeThePodTurnedReadyCountsAsUptime(t *testing.T) {
	started := metav1.Unix(1000, 0)
	for name, c := range map[string]struct {
		spec corev1.PodSpec
		want time.Duration
	}{
		"nothing held it back": {corev1.PodSpec{Containers: []corev1.Container{{Name: "a"}}}, 0},
		"a sibling's probe":    {corev1.PodSpec{Containers: []corev1.Container{{Name: "a"}, {Name: "b", ReadinessProbe: &corev1.Probe{}}}}, 10*time.Second - tick},
		"a startup probe":      {corev1.PodSpec{Containers: []corev1.Container{{Name: "a", StartupProbe: &corev1.Probe{}}}}, 10*time.Second - tick},
		"a gate":               {corev1.PodSpec{Containers: []corev1.Container{{Name: "a"}}, ReadinessGates: []corev1.PodReadinessGate{{}}}, 20*time.Second - tick},
	} {
		starts, running := startsOf(&corev1.Pod{Spec: c.spec, Status: corev1.PodStatus{
			Conditions: []corev1.PodCondition{
				{Type: corev1.ContainersReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(1010, 0)},
				{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(1020, 0)},
			},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "a", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}}},
		}})
		require.True(t, running, name)
		require.Len(t, starts, 1, name)
		assert.Equal(t, c.want, starts[0].before, name)
	}
}
