package release_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func ExamplePlan_WriteDiff() {
	plan := &release.Plan{Changes: []release.Change{{
		Ref:    kube.Ref{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web"},
		Action: release.ActionUpdate, Reason: "it has drifted",
		Diff: []release.FieldDiff{{Path: "spec.replicas", Live: "5", Wanted: "2", Manager: "kubectl-edit"}},
	}}}
	if err := plan.WriteDiff(os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// ~ Deployment/shop/web: update (it has drifted)
	//     spec.replicas (set by kubectl-edit)
	// -     5
	// +     2
	//   1 update
}

func ExampleObjectErrors() {
	err := fmt.Errorf("upgrade shop/web: %w", errors.Join(
		&release.ObjectError{Ref: kube.Ref{Kind: "Namespace", Name: "shop"}, Err: release.ErrOwnership},
		&release.ObjectError{Ref: kube.Ref{Kind: "Service", Namespace: "shop", Name: "db"}, Origin: manifest.Origin{File: "db.yaml", Line: 12}, Err: release.ErrImmutable},
	))
	for _, failure := range release.ObjectErrors(err) {
		fmt.Println(failure)
	}
	// Output:
	// Namespace/shop: owned by someone else
	// Service/shop/db (db.yaml:12): an immutable field would change
}

func TestDiffShowsOnlyWhatIsNearAChangeAndNoControlCharacters(t *testing.T) {
	live := "a\nb\nc\nd\ne\nf\ng\nh"
	plan := &release.Plan{
		Changes:  []release.Change{{Action: release.ActionUpdate, Diff: []release.FieldDiff{{Path: "data.file", Live: live, Wanted: strings.Replace(live, "g", "\x1b[2Jg", 1)}}}},
		Warnings: []string{"one\n+\u202eforged"},
	}
	var out strings.Builder
	require.NoError(t, plan.WriteDiff(&out))
	assert.Equal(t, []string{"    data.file", "      e", "      f", "-     g", "+      [2Jg", "      h", "! one + forged", "  1 update", ""}, strings.Split(out.String(), "\n")[1:])
}

func TestEventInALogAndInJSON(t *testing.T) {
	event := release.Event{
		Type: release.EventHookFinished, Key: release.Key{Namespace: "shop", Name: "web"}, Operation: release.OperationUpgrade,
		Ref: kube.Ref{Kind: "Pod", Namespace: "shop", Name: "check"}, Err: errors.New("failed\nlog:\x1bforged"),
	}
	assert.Equal(t, "hook-finished Pod/shop/check: failed log: forged", event.String())
	data, err := json.Marshal(event)
	require.NoError(t, err)
	assert.JSONEq(t, `{"type": "hook-finished", "namespace": "shop", "name": "web", "operation": "upgrade",
		"ref": {"kind": "Pod", "namespace": "shop", "name": "check"}, "error": "failed\nlog:\u001bforged"}`, string(data))
}

func TestContentsInJSON(t *testing.T) {
	objects, _, err := manifest.Parse("a.yaml", []byte("{apiVersion: v1, kind: Pod, metadata: {name: a}}"))
	require.NoError(t, err)
	data, err := json.Marshal(release.Release{
		Stages: []manifest.Stage{{Objects: objects}},
		Hooks:  []manifest.Hook{{Object: objects[0], Phases: []manifest.Phase{manifest.PreInstall}}},
	})
	require.NoError(t, err)
	const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}`
	assert.Contains(t, string(data), `"stages":[{"objects":[`+pod+`]}],"hooks":[{"object":`+pod+`,"phases":["pre-install"]}]`)
	var back release.Release
	require.NoError(t, json.Unmarshal(data, &back))
	assert.Equal(t, objects[0].Object, back.Objects()[0].Object)
}
