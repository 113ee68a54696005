package cli_test

import (
	"context"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func TestStatusExitCode(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.exits(1, "status", "web", "--exit-code")
	const expiring = `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {ttlSecondsAfterFinished: 600,
  template: {spec: {restartPolicy: Never, containers: [{name: a, image: sim.test/ready}]}}}}`
	const skipped = `{apiVersion: v1, kind: Pod, metadata: {name: idle, annotations: {davit.dev/wait: skip}}, spec: {containers: [{name: a, image: sim.test/held}]}}`
	u.ok("install", "web", u.app(configMap("a", "1"), expiring, skipped))
	require.NoError(t, u.cluster.Typed.BatchV1().Jobs(u.namespace).Delete(t.Context(), "once", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	u.ok("status", "web", "--exit-code")
	require.NoError(t, u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	assert.Contains(t, u.exits(2, "status", "web", "--exit-code").stdout, "absent")

	u.ok("install", "unready", u.app(deployment("held", testcluster.ImageHeld)), "--wait=false")
	u.exits(1, "install", "failed", u.app(deployment("bad", testcluster.ImageInvalid)))
	u.ok("install", "gone", u.app(configMap("b", "1")))
	u.ok("uninstall", "gone", "--keep-history")
	for _, name := range []string{"unready", "failed", "gone"} {
		u.ok("status", name)
		assert.Equal(t, name, decode[release.Summary](t, u.exits(2, "status", name, "--exit-code", "-o", "json")).Name)
	}
}

func TestRestoreSaysWhatItLeftAlone(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.ok("install", "web.example", u.app(configMap("a", "1"), configMap("b", "1")))
	u.ok("backup", "create", "v1.0", "--release", "web.example")
	assert.NotContains(t, u.ok("backup", "restore", "v1.0", "--exit-code").stderr, "left alone")

	u.ok("backup", "create", "loose", "--kinds", "cm", "--selector", release.LabelName)

	u.ok("upgrade", "web.example", u.app(configMap("a", "2"), configMap("b", "2")))
	for name, left := range map[string]string{"v1.0": "release ", "loose": "2 of the objects"} {
		assert.Contains(t, u.ok("backup", "restore", name).stderr, "nothing is restored, since what differs from the backup is left alone: "+left)
		u.exits(2, "backup", "restore", name, "--exit-code")
		u.exits(2, "backup", "restore", name, "--exit-code", "--dry-run")
	}

	require.NoError(t, u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	assert.Contains(t, u.exits(2, "backup", "restore", "loose", "--exit-code").stderr, "Warning: what differs from the backup is left alone: 1 of")
	u.ok("backup", "restore", "v1.0", "--exit-code", "--overwrite")
	assert.Equal(t, "1", u.live("b", "key"))
}

func TestTemplatePipedBackKeepsItsHooks(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.tree = func() *cobra.Command {
		return cli.New(cli.WithNamedSource("own", manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
			objects, _, err := manifest.Parse("own", []byte("{apiVersion: v1, kind: ServiceAccount, metadata: {name: web-hook}}"))
			return &manifest.Bundle{Hooks: []manifest.Hook{{Object: objects[0], Phases: []manifest.Phase{manifest.PreInstall}}}}, err
		})))
	}
	for _, args := range [][]string{{chart}, {chart, "-o", "json"}, {"own"}} {
		printed := u.ok(append([]string{"template", "web"}, args...)...).stdout
		for _, source := range []string{"-", u.app(printed)} {
			plan := decode[release.Plan](t, u.typing(printed).ok("plan", "web", source, "-o", "json"))
			require.Len(t, plan.Hooks, 1, args)
			assert.Equal(t, "web-hook", plan.Hooks[0].Ref.Name)
			for _, change := range plan.Changes {
				assert.NotEqual(t, "web-hook", change.Ref.Name)
			}
		}
	}
	piped := u.typing(u.ok("template", "web", chart).stdout)
	piped.ok("install", "web", "-")
	piped.ok("plan", "web", "-", "--exit-code")
}

// panicking is a writer that panics, and says when it has.
type panicking struct{ written func() }

func (w panicking) Write([]byte) (int, error) {
	defer w.written()
	panic(assert.AnError)
}

func TestPanicInTheProgramsWriterReachesIt(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	written := make(chan struct{})
	cmd := cli.New(cli.WithSource(manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
		cancel() // which the display acknowledges from a goroutine of its own
		<-written
		return nil, ctx.Err()
	})))
	cmd.SetArgs([]string{"template", "web"})
	cmd.SetErr(panicking{sync.OnceFunc(func() { close(written) })})
	assert.PanicsWithValue(t, assert.AnError, func() { _ = cmd.ExecuteContext(ctx) })
}
