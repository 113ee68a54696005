package wait

import (
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/jsonpath"

	"github.com/davit/davit/internal/builtin"
)

// Verdict is a Check's answer.
type Verdict struct {
	State   State
	Message string
}

// Check judges one object, which it must not change. A Waiter calls it concurrently.
type Check func(*unstructured.Unstructured) Verdict

// Default judges an object by the rule for its kind. Custom resources go by their conditions and observed generation.
//
// It sees that object only. A Waiter knows more: it lets containers settle, and reads a workload's pods and ReplicaSets,
// a pending claim's storage class, and the definition of a custom resource that has no status yet.
func Default(obj *unstructured.Unstructured) Verdict {
	switch {
	case obj == nil:
		return notFound()
	case obj.GetDeletionTimestamp() != nil:
		return terminating(obj)
	}
	if rule := ruleFor(obj.GroupVersionKind().GroupKind()); rule != nil {
		return rule(obj)
	}
	return Exists(obj)
}

// Exists takes any object for ready.
func Exists(obj *unstructured.Unstructured) Verdict {
	if obj == nil {
		return notFound()
	}
	return Verdict{State: Ready}
}

// Condition returns a Check that needs the condition of that type to be True, and not left from an earlier generation.
func Condition(conditionType string) Check {
	return func(obj *unstructured.Unstructured) Verdict {
		if obj == nil {
			return notFound()
		}
		return conditionVerdict(obj, conditionType, "True")
	}
}

func conditionVerdict(obj *unstructured.Unstructured, conditionType, status string) Verdict {
	c, found := findCondition(obj, conditionType)
	switch {
	case unobserved(obj):
		return awaitingController(obj.GetGeneration())
	case !found:
		return progressing("no %s condition yet", conditionType)
	case c.stale:
		return progressing("the %s condition is from an earlier generation", conditionType)
	case !strings.EqualFold(c.status, status):
		return progressing("%s", join(": ", conditionType+" is "+c.status, c.reason, c.message))
	}
	return Verdict{State: Ready}
}

// Field returns a Check that needs the values at a JSONPath, such as ".status.phase" or "{.status.phase}", to print as
// want. There must be at least one, and the status must not be from an earlier generation. A bad path fails the object.
func Field(jsonPath, want string) Check {
	template := pathTemplate(jsonPath)
	return func(obj *unstructured.Unstructured) Verdict {
		if obj == nil {
			return notFound()
		}
		path := jsonpath.New("field").AllowMissingKeys(true) // it keeps state, so calls cannot share one
		if err := path.Parse(template); err != nil {
			return failed("invalid JSONPath %q: %v", jsonPath, err)
		}
		if unobserved(obj) {
			return awaitingController(obj.GetGeneration())
		}
		// An error here is about the data, such as an index beyond a list that is still to grow.
		results, err := path.FindResults(obj.Object)
		if err != nil || len(results) == 0 || len(results[0]) == 0 {
			return progressing("%s is not set", jsonPath)
		}
		for _, value := range results[0] {
			switch got := fmt.Sprint(value); {
			case got == want:
			case obj.GetKind() == "Secret":
				return progressing("%s has another value", jsonPath)
			default:
				return progressing("%s is %q, not %q", jsonPath, got, want)
			}
		}
		return Verdict{State: Ready}
	}
}

func pathTemplate(jsonPath string) string {
	if strings.HasPrefix(jsonPath, "{") {
		return jsonPath
	}
	return "{." + strings.TrimPrefix(strings.TrimPrefix(jsonPath, "$"), ".") + "}"
}

// The kinds that have a rule, as schema.GroupKind prints them.
const (
	kindDeployment  = "Deployment.apps"
	kindStatefulSet = "StatefulSet.apps"
	kindDaemonSet   = "DaemonSet.apps"
	kindReplicaSet  = "ReplicaSet.apps"
	kindController  = "ReplicationController"
	kindJob         = "Job.batch"
	kindPod         = "Pod"
	kindClaim       = "PersistentVolumeClaim"
	kindNamespace   = "Namespace"
	kindCRD         = "CustomResourceDefinition.apiextensions.k8s.io"
	kindAPIService  = "APIService.apiregistration.k8s.io"
)

// ruleFor returns nil for a kind that is ready as soon as it exists.
func ruleFor(kind schema.GroupKind) Check {
	switch kind.String() {
	case kindDeployment:
		return typed(deploymentVerdict)
	case kindStatefulSet:
		return typed(statefulSetVerdict)
	case kindDaemonSet:
		return typed(daemonSetVerdict)
	case kindReplicaSet:
		return typed(replicaSetVerdict)
	case kindController:
		return typed(controllerVerdict)
	case kindJob:
		return typed(jobVerdict)
	case kindPod:
		return typed(podVerdict)
	case kindClaim:
		return typed(claimVerdict)
	case "Service":
		return typed(serviceVerdict)
	case "PodDisruptionBudget.policy":
		return budgetVerdict
	case "Node":
		return Condition("Ready")
	case kindCRD:
		return definitionVerdict
	case kindAPIService:
		return Condition("Available")
	}
	if !builtin.Group(kind.Group) {
		return customVerdict
	}
	return nil
}

func typed[T any](rule func(*T) Verdict) Check {
	return func(obj *unstructured.Unstructured) Verdict {
		v, err := convert[T](obj)
		if err != nil {
			return failed("malformed %s: %v", obj.GetKind(), err)
		}
		return rule(v)
	}
}

func convert[T any](obj *unstructured.Unstructured) (*T, error) {
	v := new(T)
	return v, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, v)
}

// is tells the package's own checks from others, since they allow a Waiter to ask the server for less, or more.
func (c Check) is(other Check) bool {
	return reflect.ValueOf(c).Pointer() == reflect.ValueOf(other).Pointer()
}
