package operator_test

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster"
)

type object = map[string]any

// robot is a small operator. Its product has one component, which needs the override "password" in a Secret.
type robot struct {
	cluster  *testcluster.Cluster
	protocol operator.Protocol
	// namespace and secret say where the override is.
	namespace, secret string
	// status returns its report in its own words. problem is empty if there is none.
	status func(phase operator.Phase, description, problem string, runs int) object

	runs    int
	handled string
}

func kymaStatus(phase operator.Phase, description, problem string, _ int) object {
	words := map[operator.Phase]string{operator.InProgress: "InProgress", operator.Failed: "Error", operator.Installed: "Installed", operator.Uninstalled: "Uninstalled"}
	status := object{"state": words[phase], "description": description, "errorLog": nil}
	if problem != "" {
		status["errorLog"] = []object{{"component": "db", "log": problem, "occurrences": 2}}
	}
	return status
}

func secondStatus(phase operator.Phase, description, problem string, runs int) object {
	words := map[operator.Phase]string{operator.InProgress: "Busy", operator.Failed: "Broken", operator.Installed: "Up", operator.Uninstalled: "Down"}
	status := object{"conditions": []object{{"type": "Other"}, {"type": "Ready", "reason": words[phase], "message": description}}, "runs": runs, "problems": nil}
	if problem != "" {
		status["problems"] = []string{problem}
	}
	return status
}

// start runs the robot until stop is called.
func (r *robot) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { wait.UntilWithContext(ctx, r.reconcile, 20*time.Millisecond) })
	return func() { cancel(); done.Wait() }
}

func (r *robot) reconcile(ctx context.Context) {
	trigger := r.protocol.Trigger
	live, err := resources(r.cluster, r.protocol).Get(ctx, r.protocol.Resource.Name, metav1.GetOptions{})
	if err != nil {
		return
	}
	action := live.GetLabels()[trigger.Label]
	version, _, _ := unstructured.NestedString(live.Object, "spec", "version")
	if action == "" || (!trigger.Cleared && r.handled == action+version) {
		return
	}
	r.handled = action + version
	// Like Kyma's, it touches the status before it changes the state.
	r.patch(ctx, object{"status": object{"probed": time.Now().String()}})
	r.runs++
	report := func(phase operator.Phase, description, problem string) {
		r.patch(ctx, object{"status": r.status(phase, description, problem, r.runs)})
	}
	outcome := operator.Uninstalled
	report(operator.InProgress, version, "")
	if action == trigger.Install {
		outcome = operator.Installed
		if configured, _ := r.configured(ctx); !configured {
			report(operator.Failed, version, "no password")
			_ = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, r.configured)
			report(operator.InProgress, version, "")
		}
	}
	if trigger.Cleared {
		r.patch(ctx, object{"metadata": object{"labels": object{trigger.Label: nil}}})
	}
	report(outcome, version, "")
}

func (r *robot) configured(ctx context.Context) (bool, error) {
	secret, err := r.cluster.Typed.CoreV1().Secrets(r.namespace).Get(ctx, r.secret, metav1.GetOptions{})
	return err == nil && len(secret.Data["password"]) > 0, nil
}

// patch ignores a failure, which the test then sees as a state that never comes.
func (r *robot) patch(ctx context.Context, patch object) {
	body, _ := json.Marshal(patch)
	_, _ = resources(r.cluster, r.protocol).Patch(ctx, r.protocol.Resource.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: "robot"})
}
