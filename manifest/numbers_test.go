package manifest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

func TestWholeFloatsInValuesStayFloats(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"a: 1.0\nb: [2e3, 4]", `{"a": 1.0, "b": [2.0e3, 4]}`} {
		values, err := manifest.ParseValues("values", []byte(text))
		require.NoError(t, err)
		assert.Equal(t, manifest.Values{"a": 1.0, "b": []any{2000.0, int64(4)}}, values)
	}
}

func TestOnlySourcesThatAskSeeTypedNumbers(t *testing.T) {
	t.Parallel()
	var got manifest.Input
	inner := manifest.SourceFunc(func(_ context.Context, in manifest.Input) (*manifest.Bundle, error) {
		got = in
		return &manifest.Bundle{Values: in.Values}, nil
	})
	outer := manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		assert.Equal(t, int64(2), in.Values["changed"])
		in.Values = manifest.MergeValues(in.Values, manifest.Values{"changed": 5, "added": manifest.Int(6)})
		return manifest.Render(ctx, inner, in)
	})
	given := manifest.MergeValues(manifest.Values{"list": []any{manifest.Int(1), manifest.Float(1), 1}, "changed": manifest.Int(2)})
	_, err := manifest.Render(t.Context(), outer, manifest.Input{Values: given})
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{"list": []any{int64(1), 1.0, int64(1)}, "changed": int64(5), "added": int64(6)}, got.Values)
	assert.Equal(t, manifest.Values{"list": []any{manifest.Int(1), manifest.Float(1), int64(1)}, "changed": int64(5), "added": manifest.Int(6)}, got.TypedValues())
}
