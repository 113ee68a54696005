package scenario

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestHookThatHasNotRunIsWaitedFor(t *testing.T) {
	t.Parallel()
	jobs := schema.GroupKind{Group: "batch", Kind: "Job"}
	for name, c := range map[string]struct {
		job, patch string
		option     wait.Option
	}{
		"suspended":            {job: "suspend: true", patch: "suspend: false"},
		"jobs are not awaited": {job: "suspend: true", patch: "suspend: false", option: wait.WithJobs(false)},
		"jobs only must exist": {job: "parallelism: 0", patch: "parallelism: 1", option: wait.WithCheck(jobs, wait.Exists)},
	} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			src := w.source(cm("a", "1"), hook(spec(job("migrate", good), c.job), "pre-install", ""))
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			var seen []wait.State
			_, err := install.New(w.client).Install(ctx, w.key, src, davit.WithWait(true, c.option), davit.WithEvents(func(e release.Event) {
				if e.Type == release.EventProgress {
					seen = append(seen, e.State)
					cancel()
				}
			}))
			require.ErrorContains(t, err, "Job/"+w.key.Namespace+"/migrate")
			assert.Equal(t, wait.Progressing, seen[0])
			assert.Empty(t, w.configs())

			w.must(w.install(src, davit.WithWait(true, c.option), davit.WithEvents(func(e release.Event) {
				if e.State == wait.Progressing {
					w.edit("queue", "job/migrate", "{spec: {"+c.patch+"}}")
				}
			})))
			assert.Equal(t, "1", w.field("job/migrate", "status.succeeded"))
		})
	}
}

// withChartHook is a source of one object, and of a Job that is a post-install and post-upgrade hook as a chart has them.
func (w *world) withChartHook(doc string) manifest.Source {
	return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		b, err := w.source(doc, job("migrate", good)).Render(ctx, in)
		if err != nil {
			return nil, err
		}
		objs := b.Objects()
		return &manifest.Bundle{
			Stages: []manifest.Stage{{Objects: objs[:1]}},
			Hooks:  []manifest.Hook{{Object: objs[1], Phases: []manifest.Phase{manifest.PostInstall, manifest.PostUpgrade}, SelfContained: true}},
		}, nil
	})
}

func TestChartsPostInstallHookRunsForStuckPods(t *testing.T) {
	t.Parallel()
	for name, doc := range map[string]string{
		"never ready": deployment("web", held),
		"crash loop":  workload("StatefulSet", "web", testcluster.ImageCrashLoop),
	} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			var steps []string
			res := w.must(w.install(w.withChartHook(doc), davit.WithEvents(func(e release.Event) {
				if e.Type == release.EventHookFinished {
					steps = append(steps, "hook")
					w.cluster.Behave(t, w.key.Namespace, "app=web", good)
				} else if e.State == wait.Ready && e.Ref.Name == "web" {
					steps = append(steps, "ready")
				}
			})))
			assert.Equal(t, []string{"hook", "ready"}, steps)
			assert.Contains(t, strings.Join(res.Plan.Warnings, "\n"), "post-install hooks run before the release is ready")
		})
	}
}

func TestReleaseIsAwaitedAfterAnEarlyPostInstallHook(t *testing.T) {
	w := begin(t)
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	ran := false
	_, err := install.New(w.client).Install(ctx, w.key, w.withChartHook(deployment("web", held)),
		davit.WithEvents(func(e release.Event) {
			if ran = ran || e.Type == release.EventHookFinished; ran && e.State == wait.Progressing {
				cancel()
			}
		}))
	var unready *wait.Error
	require.ErrorAs(t, err, &unready)
	assert.True(t, ran)
	assert.Equal(t, "web", unready.Statuses[0].Ref.Name)
}

func TestOtherPostHooksAwaitReadiness(t *testing.T) {
	w := begin(t)
	web := deployment("web", testcluster.ImageCrashLoop)
	require.ErrorIs(t, w.fails(w.install(w.source(web, hook(job("migrate", good), "post-install", "")))), wait.ErrFailed, "not a chart's")
	w.deploy(cm("a", "1"))
	require.ErrorIs(t, w.fails(w.upgrade(w.withChartHook(web))), wait.ErrFailed, "not an install")
	w.must(w.uninstall())
	err := w.fails(w.install(w.withChartHook(deployment("mistyped", bad)), davit.WithWait(true, wait.WithGrace(time.Minute))))
	require.ErrorIs(t, err, wait.ErrFailed, "beyond a hook's help")
	assert.Nil(t, w.get("job/migrate"))
}
