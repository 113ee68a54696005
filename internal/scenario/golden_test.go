package scenario

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
)

var newGolden = flag.String("golden.write", "", "write golden records of the current format to this new file")

// The golden records were written by the version that introduced their format, and are never changed.
func TestGoldenRecordsOpen(t *testing.T) {
	driver := storage.Memory()
	w := begin(t, davit.WithStorage(driver))
	w.key.Namespace = "golden"
	w.create("admin", namespace("golden"))
	if *newGolden != "" {
		w.writeGolden(driver)
		return
	}
	data, err := os.ReadFile("testdata/format-1.json")
	require.NoError(t, err)
	var entries []storage.Entry
	require.NoError(t, json.Unmarshal(data, &entries))
	for _, e := range entries {
		_, err := driver.Put(t.Context(), storage.Entry{Key: e.Key, Data: e.Data})
		require.NoError(t, err)
	}

	assert.Equal(t, []release.Status{superseded, superseded, deployed, failed}, w.statuses())
	rel, err := w.client.Get(t.Context(), w.key, 3)
	require.NoError(t, err)
	assert.False(t, rel.Started.IsZero() || rel.Finished.IsZero())
	assert.Equal(t, release.Summary{
		Namespace: "golden", Name: "app", Revision: 3, Status: deployed, Operation: release.OperationRollback, RolledBackTo: 1,
		Started: rel.Started, Finished: rel.Finished, Description: "back", Source: manifest.Info{Name: "shop", Version: "1", AppVersion: "a", Digest: "d"},
		Images: []string{good}, Owner: "bundle", Labels: map[string]string{"team": "shop"}, Annotations: map[string]string{"commit": "abc"},
	}, rel.Summary)
	assert.Equal(t, manifest.Values{"big": int64(1)<<62 + 1, "gone": nil}, rel.Values)
	assert.Equal(t, "notes", rel.Notes)
	require.Len(t, rel.Stages, 2)
	assert.Equal(t, 3, rel.Stages[1].Objects[0].Origin.Line)
	assert.Equal(t, map[string]any{"a": "cGFzcw=="}, rel.Stages[1].Objects[0].Object["data"])
	require.Len(t, rel.Hooks, 1)
	assert.Equal(t, manifest.Hook{Object: rel.Hooks[0].Object, Phases: []manifest.Phase{manifest.PostUpgrade}, Weight: 2, Delete: []manifest.DeletePolicy{manifest.DeleteOnSuccess}}, rel.Hooks[0])
	statuses, err := w.client.Status(t.Context(), w.key)
	require.NoError(t, err)
	assert.Len(t, statuses, 3, "the inventory has what the failed run added too")

	w.must(w.rollback(rollback.Previous, davit.WithOwner("bundle")))
	assert.Equal(t, []string{"a=1"}, w.configs())
	w.must(w.upgrade(w.goldenSource("2"), davit.WithOwner("bundle")))
	rel, err = w.client.Get(t.Context(), w.key, 0)
	require.NoError(t, err)
	assert.Contains(t, rel.Values, "big")
}

func (w *world) goldenSource(v string, more ...string) manifest.Source {
	docs := append([]string{cm("a", v), annotated(secret("s", "a: pass"), `davit.dev/stage: "1"`),
		hook(job("check", good), "post-upgrade", `davit.dev/hook-weight: "2", davit.dev/hook-delete: succeeded`)}, more...)
	return manifest.SourceFunc(func(ctx context.Context, _ manifest.Input) (*manifest.Bundle, error) {
		b, err := w.source(docs...).Render(ctx, manifest.Input{})
		if err == nil {
			b.Info, b.Notes, b.Values = manifest.Info{Name: "shop", Version: v, AppVersion: "a", Digest: "d"}, "notes", manifest.Values{}
		}
		return b, err
	})
}

func (w *world) writeGolden(driver storage.Driver) {
	owner := davit.WithOwner("bundle")
	w.must(w.install(w.goldenSource("1"), owner, davit.WithValues(manifest.Values{"big": int64(1)<<62 + 1, "gone": nil}),
		davit.WithLabels(map[string]string{"team": "shop"}), davit.WithAnnotations(map[string]string{"commit": "abc"})))
	w.must(w.upgrade(w.goldenSource("2"), owner))
	w.must(w.rollback(rollback.Previous, owner, davit.WithDescription("back")))
	_ = w.fails(w.upgrade(w.goldenSource("3", deployment("web", bad)), owner))
	var entries []storage.Entry
	for _, bucket := range []string{"releases", "release.app"} {
		found, err := driver.List(w.Context(), storage.Query{Bucket: bucket})
		require.NoError(w, err)
		entries = append(entries, found...)
	}
	data, err := json.MarshalIndent(entries, "", " ")
	require.NoError(w, err)
	require.NoFileExists(w, *newGolden)
	require.NoError(w, os.WriteFile(*newGolden, data, 0o644))
}
