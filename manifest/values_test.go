package manifest_test

import (
	"encoding/binary"
	"encoding/json"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

func values(t *testing.T, text string) manifest.Values {
	t.Helper()
	v, err := manifest.ParseValues("values.yaml", []byte(text))
	require.NoError(t, err)
	return v
}

func TestReadValuesMergesInOrder(t *testing.T) {
	dir := onDisk(t, tree(map[string]string{
		"a.yaml": inUTF16("db: {host: a, port: 1}\r\nlist: [1, 2]\r\n---\r\ndb: {port: 2}", binary.LittleEndian),
		"b.json": `{"db": {"host": null}, "list": [3], "id": 9007199254740993}`,
		"c.yaml": "# nothing yet",
	}))
	got, err := manifest.ReadValues(filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.json"), filepath.Join(dir, "c.yaml"))
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{
		"db": map[string]any{"host": nil, "port": int64(2)}, "list": []any{int64(3)}, "id": int64(9007199254740993),
	}, got)
	assert.Equal(t, manifest.Values{}, values(t, ""))
}

func TestBadValues(t *testing.T) {
	dir := onDisk(t, tree(map[string]string{"list": "\n- a", "tab": "a:\n\tb: c"}))
	_, err := manifest.ReadValues(filepath.Join(dir, "list"), filepath.Join(dir, "tab"), filepath.Join(dir, "gone"))
	assert.ErrorIs(t, err, manifest.ErrInvalid)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	for _, want := range []string{"list:2: found a list where values belong", "tab:2: broken YAML: a tab"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestLastOfARepeatedValueWins(t *testing.T) {
	for name, text := range map[string]string{
		"plain.yaml":  "v: first\nv: last",
		"map.yaml":    "v: {old: first}\nv: last",
		"quoted.yaml": "'v': first\n\"v\": last",
		"a.json":      "{\"v\": \"first\",\n\"v\": \"last\"}",
	} {
		path := filepath.Join(onDisk(t, tree(map[string]string{name: text})), name)
		got, warnings, err := manifest.LoadValues(path)
		require.NoError(t, err)
		assert.Equal(t, manifest.Values{"v": "last"}, got)
		assert.Equal(t, []string{path + `:2: the key "v" repeats line 1 with another value: the last one wins`}, warnings)
	}
	assert.Equal(t, values(t, "db: {port: 2}"), values(t, "db: {host: a}\ndb: {port: 1, port: 2}"), "as in Helm, the two are not merged")
}

func TestTextWithoutValuesGivesNil(t *testing.T) {
	for _, text := range []string{"", "\n \n", "\uFEFF", "# nothing\n", "---\n...\n", "null", "~", "{}"} {
		got, warnings, err := manifest.DecodeValues("<stdin>", []byte(text))
		require.NoError(t, err, text)
		assert.Nil(t, got, text)
		assert.Equal(t, []string{"<stdin> holds no values"}, warnings, text)

		got, _, err = manifest.LoadValues(filepath.Join(onDisk(t, tree(map[string]string{"v": text})), "v"))
		require.NoError(t, err, text)
		assert.Nil(t, got, text)
	}
}

func TestValuesThatYAMLWouldDropAreRefused(t *testing.T) {
	for _, text := range []string{"password: !hunter2", "password: &hunter2", "password:\u00a0hunter2", "password: \u00a0hunter2", "-\u00a0hunter2"} {
		_, err := manifest.ParseValues("values.yaml", []byte("db:\n  "+text))
		require.ErrorContains(t, err, "values.yaml:2: ", text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	assert.Equal(t, manifest.Values{"a": nil, "b": "10\u00a0km"}, values(t, "a: &a null\nb: 10\u00a0km"))
}

func TestMergeValuesSharesNothing(t *testing.T) {
	first := manifest.Values{"a": map[string]any{"x": 1}, "b": []string{"s"}, "c": "scalar"}
	second := manifest.Values{"a": map[string]uint32{"y": 2}, "c": map[string]any{"n": json.Number("9007199254740993")}}
	merged := manifest.MergeValues(first, nil, second)
	assert.Equal(t, values(t, `{a: {x: 1, "y": 2}, b: [s], c: {"n": 9007199254740993}}`), merged)
	clear(merged["c"].(map[string]any))
	assert.Equal(t, map[string]any{"x": 1}, first["a"])
	assert.Len(t, second["c"], 1)
}

func TestNullRemovesTheDefaultAtAnyDepth(t *testing.T) {
	user := manifest.MergeValues(values(t, "{a: 1, b: {c: {d: 1}}}"), values(t, "{a: null, b: {c: {d: null}}, new: {gone: null}}"))
	assert.Equal(t, values(t, "{b: {c: {e: 3}}, f: null, new: {}}"), manifest.ResolveValues(values(t, "{a: 1, b: {c: {d: 2, e: 3}}, f: null}"), user))
}

func TestOverridesApplyToNewDefaults(t *testing.T) {
	user := values(t, "image: {pull: Always}")
	manifest.ResolveValues(values(t, "image: {tag: v1, pull: Never}"), user)
	assert.Equal(t, values(t, "image: {tag: v2, pull: Always}"), manifest.ResolveValues(values(t, "image: {tag: v2, pull: Never}"), user))
}

// FuzzParseValues checks that whatever is accepted survives being stored as JSON.
func FuzzParseValues(f *testing.F) {
	for text := range oddValues() {
		f.Add("a:\n  b: " + text)
	}
	f.Add("{\"a\": [1.5, null, \"\\ud83d\"]}\n{\"a\": {}}\n---\nb: c")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := manifest.ParseValues("values.json", []byte(text))
		if err != nil {
			require.ErrorIs(t, err, manifest.ErrInvalid)
			return
		}
		stored, err := json.Marshal(got)
		require.NoError(t, err)
		again, err := json.Marshal(values(t, string(stored)))
		require.NoError(t, err)
		require.Equal(t, string(stored), string(again))
		require.Equal(t, got, manifest.MergeValues(got, got))
	})
}
