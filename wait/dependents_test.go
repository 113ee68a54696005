package wait

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func fromYAML(t *testing.T, format string, args ...any) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal(fmt.Appendf(nil, format, args...), &obj.Object))
	return obj
}

// A Job between two tries has no active pod, and what it has left behind must not end the wait.
func TestLeftoversAreNoLastingTrouble(t *testing.T) {
	job := fromYAML(t, `{apiVersion: batch/v1, kind: Job, metadata: {uid: job}}`)
	pod := func(phase, reason string) dependent {
		return digest("Pod", fromYAML(t, `{metadata: {creationTimestamp: "2026-01-01T00:00:10Z"},
 status: {phase: %s, containerStatuses: [{name: app, state: {waiting: {reason: %s}}}]}}`, phase, reason))
	}
	refusal := func(second int) dependent {
		return digest("Event", fromYAML(t, `{reason: FailedCreate, lastTimestamp: "2026-01-01T00:00:%02dZ"}`, second))
	}
	for name, c := range map[string]struct {
		dependents []dependent
		lasting    bool
	}{
		"a pod that cannot pull":           {[]dependent{pod("Pending", "ImagePullBackOff")}, true},
		"a pod whose hook fails":           {[]dependent{pod("Running", "PostStartHookError")}, true},
		"a pod that was lost as it pulled": {[]dependent{pod("Failed", "ImagePullBackOff")}, false},
		"a refusal":                        {[]dependent{refusal(9)}, true},
		"a refusal, and then a pod":        {[]dependent{refusal(9), pod("Failed", "")}, false},
		"a refusal before and after a pod": {[]dependent{refusal(11), refusal(9), pod("Failed", "")}, true},
	} {
		assert.Equal(t, c.lasting, worstOf(family{"job": c.dependents}.troubles(job)).severity >= stubborn, name)
	}
}
