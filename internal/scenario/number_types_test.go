package scenario

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

// inputOf upgrades to a source whose objects never change, and returns what that was told.
func (w *world) inputOf(opts ...upgrade.Option) (got manifest.Input, changed bool) {
	w.Helper()
	src := manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		got = in
		bundle, err := w.source("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").Render(ctx, in)
		require.NoError(w, err)
		bundle.Values = manifest.Values{}
		return bundle, nil
	})
	res := w.must(w.upgrade(src, append(opts, upgrade.WithInstall(true))...))
	return got, res.Changed
}

func TestReusedNumbersKeepTheirTypes(t *testing.T) {
	w := begin(t)
	typed := manifest.Values{"count": manifest.Int(3), "list": []any{int64(1), manifest.Float(2), 3.0}}
	reuses := func(w *world, when string) {
		t.Helper()
		in, changed := w.inputOf()
		require.Equal(t, typed, in.TypedValues(), when)
		require.False(t, changed, when)
		require.False(t, in.FromHelm, when)
	}
	w.inputOf(davit.WithValues(typed))
	reuses(w, "after the install")

	rel, err := w.client.Get(t.Context(), w.key, 0)
	require.NoError(t, err)
	require.Equal(t, int64(3), rel.Values["count"])

	w.traffic.Reset()
	w.inputOf(davit.WithValues(manifest.Values{"count": 3, "list": []int{1, 2, 3}}))
	require.Empty(t, w.traffic.Writes(), "equal values are no change")

	w.inputOf(davit.WithValues(manifest.Values{"count": 4}))
	w.must(w.rollback(1))
	reuses(w, "after a rollback")

	copied := w.with(davit.WithStorage(storage.Memory()))
	require.NoError(t, w.client.CopyTo(t.Context(), w.key, copied.client))
	in, _ := copied.inputOf()
	require.Equal(t, typed, in.TypedValues())
	require.False(t, in.FromHelm, "a copy is imported, but not from Helm")
}
