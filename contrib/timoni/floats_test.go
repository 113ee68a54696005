package timoni_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

func TestWholeFloats(t *testing.T) {
	t.Parallel()
	module := timoni.FS(moduleFS("", "main", `
values: {ratio: *0.5 | float, count: int, either: number, "a.b": [...{weight: float & >=0}]}
timoni: apply: all: [{apiVersion: "v1", kind: "ConfigMap", metadata: name: "a",
	data: text: "\(values.ratio) \(values.count) \(values.either) \(values["a.b"][0].weight)"}]`), ".")
	text := func(values manifest.Values) any {
		return render(t, module, values).Objects()[0].Object["data"].(manifest.Values)["text"]
	}
	const asJSON = `{"ratio": 1.0, "count": 2, "either": 3.0, "a.b": [{"weight": 0.0}]}`
	for name, file := range map[string]string{
		"a.json": asJSON, "a.cue": "values: " + asJSON, "a.yaml": "values: {ratio: 1.0, count: 2.0, either: 3.0, a.b: [{weight: 0e0}]}",
	} {
		values, err := timoni.ParseValues(name, []byte(file))
		require.NoError(t, err)
		assert.Equal(t, "1.0 2 3.0 0.0", text(values), name)
	}

	var decoded manifest.Values
	require.NoError(t, json.Unmarshal([]byte(asJSON), &decoded))
	assert.Equal(t, "1.0 2 3 0.0", text(decoded), "every number is a float64, so only the schema tells")
	decoded["ratio"] = 1
	assert.ErrorContains(t, renderError(t, module, decoded), "mismatched types")
}
