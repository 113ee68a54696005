package timoni_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

const endless = `let l = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
values: x: [for a in l for b in l for c in l for d in l for e in l for f in l for g in l for h in l for i in l for j in l if a < 0 {a}]`

func TestRunawayCUEIsRefused(t *testing.T) {
	t.Parallel()
	doubling := "values: x: s50\ns0: \"x\"\n"
	for i := range 50 {
		doubling += fmt.Sprintf("s%d: s%[2]d + s%[2]d\n", i+1, i)
	}
	for _, c := range []struct {
		text, want string
		limits     isolate.Limits
	}{
		{endless, "300ms of processor time", isolate.Limits{CPU: 300 * time.Millisecond}},
		{doubling, "out of memory", isolate.Limits{Memory: 128 << 20, CPU: time.Minute}},
	} {
		_, inValues := timoni.ParseValuesContext(t.Context(), "big.cue", []byte(c.text), timoni.WithIsolation(c.limits))
		assert.ErrorContains(t, inValues, "big.cue: ")
		for _, err := range []error{inValues, renderError(t, timoni.FS(moduleFS("", "main", c.text), ".", timoni.WithIsolation(c.limits)), nil)} {
			require.ErrorIs(t, err, isolate.ErrLimit)
			assert.ErrorIs(t, err, manifest.ErrInvalid)
			assert.ErrorContains(t, err, c.want)
		}
	}
}

func TestIsolatedEvaluationEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := timoni.FS(moduleFS("", "main", endless), ".", timoni.WithIsolation(isolate.Limits{CPU: time.Hour})).Render(ctx, input(nil))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, manifest.ErrInvalid)
}

func TestIsolationChangesNoResult(t *testing.T) {
	t.Parallel()
	isolated := timoni.WithIsolation(isolate.Limits{})
	good, bad := manifest.Values{"replicas": manifest.Int(2), "image": nil}, manifest.Values{"replicas": "secret-text"}
	assert.Equal(t, render(t, timoni.Module(shop), good), render(t, timoni.Module(shop, isolated), good))
	assert.EqualError(t, renderError(t, timoni.Module(shop, isolated), bad), renderError(t, timoni.Module(shop), bad).Error())

	values, err := timoni.ParseValuesContext(t.Context(), "a.cue", []byte(`values: {a: [], b: {}, c: [null], d: 0, e: 1.0, f: ""}`), isolated)
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{"a": []any{}, "b": manifest.Values{}, "c": []any{nil}, "d": int64(0), "e": manifest.Float(1), "f": ""}, values)
}
