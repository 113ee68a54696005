package podspec_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit/internal/podspec"
)

func TestSpecIsFoundAndNotCopied(t *testing.T) {
	for _, c := range []struct {
		apiVersion, kind string
		path             []string
		found            bool
	}{
		{"v1", "Pod", []string{"spec"}, true},
		{"v1", "PodTemplate", []string{"template", "spec"}, true},
		{"v1", "ReplicationController", []string{"spec", "template", "spec"}, true},
		{"apps/v1", "StatefulSet", []string{"spec", "template", "spec"}, true},
		{"batch/v1", "Job", []string{"spec", "template", "spec"}, true},
		{"batch/v1", "CronJob", []string{"spec", "jobTemplate", "spec", "template", "spec"}, true},
		{"example.com/v1", "Deployment", []string{"spec", "template", "spec"}, false},
		{"apps/v1", "Deployment", []string{"spec"}, false},
	} {
		obj := map[string]any{"apiVersion": c.apiVersion, "kind": c.kind}
		inner := obj
		for _, key := range c.path {
			next := map[string]any{}
			inner[key], inner = next, next
		}
		spec := podspec.Spec(obj)
		inner["hostname"] = "set later"
		assert.Equal(t, c.found, spec["hostname"] == "set later", "%s %s", c.apiVersion, c.kind)
	}
}

func ExampleContainers() {
	pod := map[string]any{"apiVersion": "v1", "kind": "Pod", "spec": map[string]any{
		"containers":     []any{map[string]any{"name": "app"}},
		"initContainers": []any{map[string]any{"name": "migrate"}},
	}}
	for _, container := range podspec.Containers(podspec.Spec(pod)) {
		fmt.Println(container["name"])
	}
	// Output:
	// migrate
	// app
}
