package scenario

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

// killAfter runs call in a process that dies once it has made a request that match accepts.
func (w *world) killAfter(match func(faults.Request) bool, call func(*world)) {
	doomed := w.with(davit.WithLockTTL(time.Hour))
	die, _ := faults.DieAfterWrite(1)
	var dying atomic.Bool
	doomed.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r := faults.Describe(req); dying.Load() || (r.Write && match(r) && !dying.Swap(true)) {
			return die(req, next)
		}
		return next.RoundTrip(req)
	})
	call(doomed)
	require.True(w, dying.Load(), "it never got there")
	w.hasten()
}

func TestReplacementThatWasKilledIsFinishedFirst(t *testing.T) {
	for name, wrap := range map[string]func(doc, v string) string{
		"recreated": func(doc, v string) string {
			return strings.Replace(doc, "stringData", "type: example.test/v"+v+", stringData", 1)
		},
		"a hook": func(doc, _ string) string { return hook(doc, "pre-install,pre-upgrade", "") },
	} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			// It keeps the password that it finds, as a chart does with lookup.
			chart := func(v string) manifest.Source {
				return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
					password := "made-for-" + v
					if live, err := in.Cluster.Typed().CoreV1().Secrets(in.Namespace).Get(ctx, "db", metav1.GetOptions{}); err == nil {
						password = string(live.Data["password"])
					}
					return w.source(cm("a", v), wrap(secret("db", "password: "+password), v)).Render(ctx, in)
				})
			}
			w.must(w.install(chart("1")))
			w.killAfter(func(r faults.Request) bool { return strings.HasSuffix(r.Path, "/secrets/db") }, func(w *world) { _, _ = w.upgrade(chart("2"), davit.WithRecreate(true)) })
			require.Nil(t, w.get("secret/db"))
			assert.Equal(t, "1 create", w.must(w.upgrade(chart("2"), davit.WithDryRun(true))).Plan.String())
			require.ErrorIs(t, w.fails(w.upgrade(chart("2"), davit.WithPlanDigest("other"))), release.ErrPlanChanged)
			require.Nil(t, w.get("secret/db"))
			w.must(w.upgrade(chart("2"), davit.WithRecreate(true)))
			assert.Equal(t, encoded("made-for-1"), w.field("secret/db", "data.password"))
		})
	}
}

func TestAtomicInstallRemovesWhatAKilledOneLeft(t *testing.T) {
	w := begin(t)
	w.create("someone", cm("theirs", "0"))
	options := []install.Option{davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned)}
	w.killAfter(func(r faults.Request) bool { return strings.HasSuffix(r.Path, "/deployments/web") }, func(w *world) {
		_, _ = w.install(w.source(cm("both", "1"), cm("first", "1"), cm("theirs", "1"), hook(cm("hook", "1"), "pre-install", ""), deployment("web", bad)), options...)
	})
	w.rolledBack(w.install(w.source(cm("both", "1"), cm("theirs", "1"), hook(cm("hook", "1"), "pre-install", ""), deployment("web", bad)), options...))
	assert.Equal(t, []string{"theirs=1"}, w.configs())
	assert.Nil(t, w.get("deploy/web"))
	assert.Empty(t, w.records())
}

func TestWhatAKilledRestoreMadeIsTheReleases(t *testing.T) {
	wide := strings.Replace(cm("a", "1"), "{v: ", "{old: x, v: ", 1)
	for name, follow := range map[string]func(*world, *backup.Backup){
		"upgrade": func(w *world, _ *backup.Backup) {
			w.deploy(cm("a", "2"))
			assert.Equal(w, "map[v:2]", w.field("cm/a", "data"))
			assert.Equal(w, []string{"a=2"}, w.configs())
		},
		"uninstall": func(w *world, _ *backup.Backup) {
			w.must(w.uninstall())
			assert.Empty(w, w.configs())
		},
		"restore": func(w *world, b *backup.Backup) {
			_, err := b.Restore(w.Context())
			require.NoError(w, err)
			assert.Equal(w, []release.Status{deployed}, w.statuses())
			w.noDrift()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := begin(t)
			w.deploy(wide, service("web"), spec(deployment("web", good), "replicas: 0"))
			key, vault := release.Key{Namespace: "vault", Name: "b"}, backup.WithStorage(storage.Memory())
			_, err := backup.New(w.client, key, vault).Save(t.Context(), backup.Release(w.key))
			require.NoError(t, err)
			w.must(w.uninstall())
			w.killAfter(func(r faults.Request) bool { return strings.HasSuffix(r.Path, "/configmaps") }, func(w *world) { _, _ = backup.New(w.client, key, vault).Restore(t.Context()) })
			require.True(t, w.exists("cm/a"))
			assert.Equal(t, []release.Status{deployed, interrupted}, w.statuses())
			follow(w, backup.New(w.client, key, vault))
		})
	}
}

func TestReplacementThatCannotBeFinishedHoldsNothingUp(t *testing.T) {
	w := begin(t)
	docs := func(v, image string) []string {
		return []string{namespace("$NS-box"), meta(cm("a", v), "namespace: $NS-box"), deployment("web", image)}
	}
	w.deploy(docs("1", good)...)
	_ = w.fails(w.upgrade(w.source(docs("2", bad)...)))
	w.remove("ns/$NS-box")
	assert.Contains(t, strings.Join(w.deploy(docs("3", good)...).Plan.Warnings, "\n"), "cannot be made again")
}
