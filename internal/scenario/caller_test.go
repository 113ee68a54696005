package scenario

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

func failure[T any](_ T, err error) error { return err }

func TestNilClientIsRefused(t *testing.T) {
	ctx, key, src := t.Context(), release.Key{Namespace: "a", Name: "b"}, manifest.YAML([]byte(cm("a", "1")))
	web := kube.Ref{Kind: "Deployment", Namespace: "a", Name: "web"}
	for _, c := range []*davit.Client{nil, {}} {
		b := backup.New(c, key)
		for i, err := range []error{
			failure(install.New(c).Install(ctx, key, src)), failure(install.New(c).Uninstall(ctx, key)), failure(upgrade.New(c).Upgrade(ctx, key, src)),
			failure(upgrade.New(c).Migrate(ctx, key, src, upgrade.Migration{Backup: b, Kinds: []schema.GroupKind{{Group: "a.test", Kind: "A"}}})),
			failure(rollback.New(c).Rollback(ctx, key, 1)), failure(rollback.New(c).Workload(ctx, web, 1)), failure(rollback.New(c).WorkloadHistory(ctx, web)),
			failure(b.Save(ctx, backup.Release(key))), failure(b.Restore(ctx)), failure(b.Info(ctx)), failure(b.Verify(ctx)), b.Delete(ctx), b.Annotate(ctx, nil),
			failure(backup.List(ctx, c, "")), failure(operator.New(c, operator.Protocol{}).State(ctx)),
			failure(c.Get(ctx, key, 0)), failure(c.History(ctx, key)), failure(c.List(ctx, release.Query{})), failure(c.Status(ctx, key)), failure(c.Drift(ctx, key)),
			c.Import(ctx, []*release.Release{{Summary: release.Summary{Namespace: "a", Name: "b", Revision: 1, Status: deployed}}}),
		} {
			assert.ErrorIs(t, err, release.ErrInvalid, i)
			assert.ErrorContains(t, err, "the client is nil", i)
		}
	}
}

func TestSourceThatPanicsReachesTheCaller(t *testing.T) {
	w := begin(t)
	assert.Panics(t, func() {
		_, _ = w.install(manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) { panic("the caller's") }))
	})
	w.must(w.install(w.edition(1), davit.WithLockTimeout(0)))
}

func TestDryRunOfAnImportWritesNothing(t *testing.T) {
	w := begin(t, davit.WithStorage(storage.Memory()))
	w.deploy(cm("a", "1"))
	dry := w.with(davit.WithDryRun(true), davit.WithFieldManager("other"))
	require.NoError(t, w.client.CopyTo(t.Context(), w.key, dry.client))
	assert.Empty(t, dry.traffic.Writes())
}

func TestCallbackThatPanicsFreesTheLock(t *testing.T) {
	w := begin(t)
	assert.Panics(t, func() {
		_, _ = w.install(w.edition(1), davit.WithApproval(func(context.Context, *release.Plan) error { panic("the caller's") }))
	})
	w.must(w.install(w.edition(1), davit.WithLockTimeout(0)))
}

func TestEventCallbackPanicsOnTheCallersGoroutine(t *testing.T) {
	w := begin(t)
	assert.Panics(t, func() {
		_, _ = w.install(w.edition(1), davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventObject {
				panic("the caller's")
			}
		}))
	})
	w.must(w.upgrade(w.edition(2), davit.WithLockTimeout(0)))
	w.holds(2)
}
