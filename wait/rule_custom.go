package wait

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func customVerdict(obj *unstructured.Unstructured) Verdict {
	if unobserved(obj) {
		return awaitingController(obj.GetGeneration())
	}
	if c, _ := findCondition(obj, "Stalled"); c.status == "True" {
		if c.stale {
			return awaitingController(obj.GetGeneration())
		}
		return failed("%s", join(": ", "Stalled", c.reason, c.message))
	}
	if c, _ := findCondition(obj, "Reconciling"); c.status == "True" {
		return progressing("%s", join(": ", "Reconciling", c.reason, c.message))
	}
	if _, found := findCondition(obj, "Ready"); found {
		return Condition("Ready")(obj)
	}
	return Verdict{State: Ready}
}

func definitionVerdict(obj *unstructured.Unstructured) Verdict {
	if c, _ := findCondition(obj, "NamesAccepted"); c.status == "False" {
		// The condition names no generation, but it quotes the name, which a mended definition no longer has.
		quoted := strings.Split(c.message, `"`)
		names := fmt.Sprintf("%q", lookup(obj.Object, "spec", "names"))
		if len(quoted) < 3 || strings.Contains(names, `"`+quoted[1]+`"`) {
			return failed("%s", join(": ", "its names are refused", c.reason, c.message))
		}
		return awaitingController(obj.GetGeneration())
	}
	if c, _ := findCondition(obj, "Established"); c.status != "True" {
		return progressing("not established yet")
	}
	return ready("established")
}

type condition struct {
	status, reason, message string
	// stale means that the condition says it is about an earlier generation.
	stale bool
}

// findCondition reads loosely, because custom resources keep to no one form.
func findCondition(obj *unstructured.Unstructured, conditionType string) (condition, bool) {
	for _, c := range entries(obj.Object, "status", "conditions") {
		if text(c, "type") != conditionType {
			continue
		}
		observed, ok := c["observedGeneration"].(int64)
		return condition{
			status: text(c, "status"), reason: text(c, "reason"), message: text(c, "message"),
			stale: ok && observed > 0 && observed < obj.GetGeneration(), // zero is a controller that never sets it
		}, true
	}
	return condition{}, false
}

// unobserved reports whether the status says that it is about an earlier generation.
func unobserved(obj *unstructured.Unstructured) bool {
	observed, ok := lookup(obj.Object, "status", "observedGeneration").(int64)
	return ok && observed < obj.GetGeneration()
}
