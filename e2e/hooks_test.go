//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/wait"
)

const (
	claim  = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}"
	mount  = "volumeMounts: [{name: data, mountPath: /data}]"
	volume = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
)

// migration is a Job that runs a script on the claim. With phases it is a hook.
func migration(script, phases string) string {
	annotations := ""
	if phases != "" {
		annotations = fmt.Sprintf("davit.dev/hook: %q", phases)
	}
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {%s}}, spec: {backoffLimit: 0, template: {spec: %s}}}",
		annotations, podSpec(container("app", script, mount), volume, "restartPolicy: Never"))
}

func TestPreHookRunsFirstAndItsFailureChangesNothing(t *testing.T) {
	s := begin(t)
	version := func(text, script string) manifest.Source {
		return s.source(claim, migration(script, "pre-install,pre-upgrade"), workload("Deployment", "web", podSpec(server(text+" $(cat /data/schema)", mount), volume)))
	}
	s.must(s.deploy(version("one", "sleep 1; echo migrated >/data/schema")))
	assert.Equal(t, "one migrated", s.says("web"))

	cause := s.failure(s.deploy(version("two", "echo no such table; exit 1")))
	assert.Equal(t, []string{"no such table"}, cause.Log)
	assert.Equal(t, "one migrated", s.says("web"))
}

func TestChartsPostInstallHookRunsForThePodThatWaitsForIt(t *testing.T) {
	s := begin(t)
	waiting := container("wait", "until test -e /data/schema; do sleep 1; done", mount)
	plain := s.source(migration("echo migrated >/data/schema", ""), claim,
		workload("Deployment", "web", podSpec(server("$(cat /data/schema)", mount), volume, "initContainers: ["+waiting+"]")))
	chart := manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		b, err := plain.Render(ctx, in)
		if err != nil {
			return nil, err
		}
		objs := b.Objects()
		return &manifest.Bundle{
			Stages: []manifest.Stage{{Objects: objs[1:]}},
			Hooks:  []manifest.Hook{{Object: objs[0], Phases: []manifest.Phase{manifest.PostInstall}, SelfContained: true}},
		}, nil
	})
	res := s.must(s.deploy(chart, davit.WithWait(true, wait.WithGrace(5*time.Second))))
	assert.Contains(t, strings.Join(res.Plan.Warnings, "\n"), "post-install hooks run before the release is ready")
	assert.Equal(t, "migrated", s.says("web"))
}
