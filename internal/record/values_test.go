package record_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/manifest"
)

func TestValuesKeepTheirTypes(t *testing.T) {
	t.Parallel()
	values := manifest.Values{
		"a": []int{1, 2}, "b": []any{manifest.Int(1 << 60), "3", 0.5}, "c": manifest.Values{"x": manifest.Float(1), "y": 2.0}, "d": 7,
	}
	data, err := json.Marshal(values)
	require.NoError(t, err)
	assert.Equal(t, `{"a":[1,2],"b":[1152921504606846976,"3",0.5],"c":{"x":1,"y":2},"d":7}`, string(data))
	types := record.ValueTypes(values)
	assert.Equal(t, "--I-Ff", types)
	got, err := record.DecodeValues(data, types)
	require.NoError(t, err)
	assert.Equal(t, manifest.MergeValues(values), got)
	assert.Empty(t, record.ValueTypes(manifest.Values{"a": 1, "b": 0.5}))
}
