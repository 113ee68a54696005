package manifest_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

// configMap returns four lines of YAML.
func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

// widget is the first three lines of an object whose kind has no Go type.
const widget = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\n"

func parse(t *testing.T, text string) []manifest.Object {
	t.Helper()
	objs, _, err := manifest.Parse("f.yaml", []byte(text))
	require.NoError(t, err)
	return objs
}

func contents(objs []manifest.Object) []map[string]any {
	var out []map[string]any
	for _, obj := range objs {
		out = append(out, obj.Object)
	}
	return out
}

func names(objs []manifest.Object) []string {
	var out []string
	for _, obj := range objs {
		out = append(out, obj.GetName())
	}
	return out
}

func lines(objs []manifest.Object) []int {
	var out []int
	for _, obj := range objs {
		out = append(out, obj.Origin.Line)
	}
	return out
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	clean := configMap("a") + "---\n" + configMap("b") + "data:\n  text: |\n    grüße 😀\n    two\n"
	want := parse(t, clean)
	require.Equal(t, map[string]any{"text": "grüße 😀\ntwo\n"}, want[1].Object["data"])
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"byte order mark":  "\uFEFF" + clean,
		"joined with cat":  "\uFEFF" + strings.Replace(clean, "---", "\uFEFF---", 1),
		"mark before key":  "\uFEFF\uFEFF" + strings.Replace(clean, "\ndata:", "\n\uFEFFdata:", 1),
		"UTF-16 LE":        inUTF16(crlf, binary.LittleEndian),
		"UTF-16 BE":        inUTF16(clean, binary.BigEndian),
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline": strings.TrimSuffix(clean, "\n"),
	} {
		t.Run(name, func(t *testing.T) {
			data := []byte(text)
			got, warnings, err := manifest.Parse("f.yaml", data)
			require.NoError(t, err)
			assert.Equal(t, want, got)
			assert.Empty(t, warnings)
			assert.Equal(t, text, string(data), "the input must not change")
		})
	}

	a := `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`
	b := "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"ConfigMap\",\n\t\"metadata\": {\"name\": \"b\"},\n" +
		`"data": {"text": "gr\u00fcße \ud83d\ude00\ntwo\n"}}`
	for _, between := range []string{"", "\n", "\n---\n"} {
		assert.Equal(t, contents(want), contents(parse(t, a+between+b)), "JSON with %q between", between)
	}
	assert.Equal(t, []int{2, 4}, lines(parse(t, "\n"+a+"\n\n"+b)))
}

func TestSeparatorsLoseAndSplitNothing(t *testing.T) {
	text := "%YAML 1.1\n--- # first\n# a comment\n" + configMap("a") +
		"---\n---   \n# only a comment\n---\nnull\n---#tight\n" + configMap("b") +
		"data:\n  script: |\n    ---\n    ...\n  dashes: a---b\n  quoted: \"x\n    --- y\"\n" +
		"...\n" + configMap("c") + "... # end\n--- {apiVersion: v1, kind: ConfigMap, metadata: {name: d}}\n---"
	objs := parse(t, text)
	require.Equal(t, []string{"a", "b", "c", "d"}, names(objs))
	assert.Equal(t, []int{4, 14, 26, 31}, lines(objs))
	assert.Equal(t, map[string]any{"script": "---\n...\n", "dashes": "a---b", "quoted": "x --- y"}, objs[1].Object["data"])
}

func TestListsAreFlattened(t *testing.T) {
	objs := parse(t, `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleList
  items:
  - metadata: {name: b}
- {apiVersion: v1, kind: List, items: null}
- {apiVersion: example.com/v1, kind: AllowList, metadata: {name: c}}
- {apiVersion: example.com/v1, kind: AllowList, metadata: {name: d}, items: []}
- {apiVersion: example.com/v1, kind: WidgetList, metadata: {}, items: [{metadata: {name: e}}]}
`)
	require.Equal(t, []string{"a", "b", "c", "d", "e"}, names(objs))
	assert.Equal(t, []int{4, 8, 10, 11, 12}, lines(objs))
	assert.Equal(t, "rbac.authorization.k8s.io/v1, Kind=Role", objs[1].GroupVersionKind().String())
}

func TestExportsLoseWhatTheServerSet(t *testing.T) {
	const server = `uid: u, resourceVersion: "7", generation: 2, creationTimestamp: "2024-01-01T00:00:00Z", managedFields: [{}], ownerReferences: [{}]`
	for _, c := range []struct{ export, want string }{
		{
			`{apiVersion: v1, kind: Service, status: {a: b}, spec: {clusterIP: x, clusterIPs: [x], type: ClusterIP}, metadata: {name: a, %s,
			 annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}}`,
			`{apiVersion: v1, kind: Service, spec: {type: ClusterIP}, metadata: {name: a}}`,
		},
		{
			`{apiVersion: v1, kind: Service, spec: {clusterIP: None}, metadata: {name: a, %s}}`,
			`{apiVersion: v1, kind: Service, spec: {clusterIP: None}, metadata: {name: a}}`,
		},
		{
			`{apiVersion: batch/v1, kind: Job, metadata: {name: a, %s},
			 spec: {selector: {}, template: {metadata: {labels: {app: a, controller-uid: u, batch.kubernetes.io/controller-uid: u}}}}}`,
			`{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {metadata: {labels: {app: a}}}}}`,
		},
		{
			`{apiVersion: example.com/v1, kind: Widget, status: {a: b}, metadata: {name: a, %s}}`,
			`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}`,
		},
	} {
		want, err := readAsKubectl([]byte("---\n" + c.want))
		require.NoError(t, err)
		assert.Equal(t, want, contents(parse(t, fmt.Sprintf(c.export, server))))
	}

	written := parse(t, widget+"status: {a: b}\n---\n{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {clusterIP: x}}")
	assert.Equal(t, map[string]any{"a": "b"}, written[0].Object["status"])
	assert.Equal(t, map[string]any{"clusterIP": "x"}, written[1].Object["spec"])
}

func TestAliasesAreCopies(t *testing.T) {
	obj := parse(t, widget+"a: &x {k: v}\nb: *x\n")[0].Object
	obj["a"].(map[string]any)["k"] = "changed"
	assert.Equal(t, map[string]any{"k": "v"}, obj["b"])
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"a: {b: 1}\nc: 2\na: {b: 1}\n":         `f.yaml:6: the key "a" repeats line 4 with the same value`,
		"a: &secret\n":                         "f.yaml:4: a word that starts with & is a YAML anchor",
		"a:\n  b:\u00a0c\n":                    "f.yaml:5: a no-break space is part of the value",
		"on: push\n":                           `f.yaml:4: the key on is read as "true"`,
		"a: !secret\n":                         "f.yaml:4: a word that starts with ! is a YAML tag",
		"x: &x {a: 1}\nb:\n  a: 2\n  <<: *x\n": `f.yaml:7: << overrides the key "a" of line 6`,
	} {
		_, warnings, err := manifest.Parse("f.yaml", []byte(widget+text))
		require.NoError(t, err)
		require.Len(t, warnings, 1, text)
		assert.Contains(t, warnings[0], want)
	}

	_, warnings, err := manifest.Parse("f.yaml", []byte(widget+"x: &x {a: 1}\nb: {<<: *x, a: 2}\n"))
	require.NoError(t, err)
	assert.Empty(t, warnings, "overriding a merged key is no repeat")

	objs, warnings, err := manifest.Parse("f.yaml", []byte(widget+"a: 1\na: 2\n"), manifest.WithGenerated(true))
	require.NoError(t, err)
	assert.Equal(t, int64(2), objs[0].Object["a"])
	assert.Equal(t, []string{`f.yaml:5: the key "a" repeats line 4 with another value: the last one wins`}, warnings)
}

func TestErrorsGiveLineAndRemedy(t *testing.T) {
	const pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - name: c\n"
	for _, c := range []struct {
		text string
		line int
		want string
	}{
		{configMap("a") + "data:\n  country: no\n", 6, "ConfigMap/a: data.country is read as a boolean, but must be a string: put the value in quotes"},
		{configMap("a") + "  labels:\n    app.io/version: 1.10\n", 6, `metadata.labels["app.io/version"] is read as a number`},
		{configMap("a") + "  labels: [a]\n", 5, "must be a mapping"},
		{configMap("123"), 4, "metadata.name is read as a number"},
		{pod + "    env:\n    - name: PORT\n      value: 80\n", 9, "spec.containers[0].env[0].value is read as a number"},
		{pod + "    args:\n    - a\n    - echo: b\n", 9, "args[1] is read as a mapping"},
		{"apiVersion: x/v1\nkind: W\nmetadata:\n  name: w\n  annotations: {a: true}\n", 5, "metadata.annotations.a"},
		{configMap("a") + "data:\n\tk: v\n", 6, "a tab is used for indentation: indent with spaces"},
		{configMap("a") + "\n\n\tnamespace: b\n", 7, "a tab is used"},
		{configMap("a") + "data:\n    a: b\n    c: d\n  e: f\n", 8, "check the indentation"},
		{configMap("a") + "data:\n  a: b: c\n", 6, "mapping values are not allowed"},
		{configMap("a") + "data:\n  a: \"open\n  b: c\n", 6, "unexpected end of stream"},
		{configMap("a") + "data: [a,\n  b\n", 5, "did not find expected ',' or ']'"},
		{configMap("{{ .Name }}"), 4, "render {{ templates }} first"},
		{configMap("a") + configMap("b"), 7, "with another value: remove one, or put --- between two objects"},
		{"  apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: a}\ndata: {}\n", 4, "broken YAML"},
		{configMap("a") + "---apiVersion: v1\n", 5, "put --- on a line of its own"},
		{configMap("a") + "data:\n\u00a0\u00a0k: v\n", 6, "a no-break space is used for indentation"},
		{configMap("a") + "data:\u00a0{}\nb: c\n", 5, "remove the no-break space"},
		{"```yaml\n" + configMap("a"), 1, "Markdown fence"},
		{widget + "a: .inf\n", 4, "put it in quotes"},
		{widget + "a: \x1b[0m\n", 4, "remove the character"},
		{widget + "a: caf\xe9\n", 4, "save the file as UTF-8"},
		{widget + "<<: 1\n", 4, "<< takes a mapping"},
		{"apiVersion: v1\nmetadata: {name: a}\n", 1, "kind is missing: add it"},
		{"kind: Pod\nmetadata: {name: a}\n", 1, "apiVersion is missing"},
		{"apiVersion: a/b/c\nkind: Pod\nmetadata: {name: a}\n", 1, "write version or group/version"},
		{"apiVersion: v1\nkind: Pod\n", 1, "metadata.name is missing"},
		{configMap("../secrets/a"), 1, "cannot be part of a URL"},
		{configMap("a") + "  namespace: A/b\n", 1, "metadata.namespace"},
		{"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", 1, "kustomize source"},
		{"- a\n", 1, "found a list where an object belongs"},
	} {
		// Lines count from the start of the file, not of the document.
		for offset, prefix := range map[int]string{0: "", 5: configMap("first") + "---\n"} {
			_, _, err := manifest.Parse("f.yaml", []byte(prefix+c.text))
			var typed *manifest.Error
			if assert.ErrorAs(t, err, &typed, c.text) {
				assert.Equal(t, manifest.Origin{File: "f.yaml", Line: c.line + offset}, typed.Origin, "%v", err)
				assert.ErrorContains(t, err, c.want)
				assert.ErrorIs(t, err, manifest.ErrInvalid)
			}
		}
	}
}

func TestJSONErrors(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": 1,\n\"a\": 2}":         `f.json:3: the key "a" repeats line 2`,
		"{\n\"a\": \"b\"\n\"c\": 1\n}":    "f.json:3: broken JSON: unexpected character after object key:value pair",
		"{\n\"a\": 1 // one\n}":           "f.json:2: broken JSON: unexpected character after object key:value pair",
		"\n// note\n{\n\"a\": 1}":         "f.json:2: broken YAML: mapping values are not allowed in this context: remove the // comment",
		"{}\n{}\n{\"a\":\n":               "f.json:3: broken JSON: unexpected end",
		"{\"kind\": \"A\",\n\"a\":1e999}": "f.json:2: JSON cannot hold this number",
	} {
		_, _, err := manifest.Parse("f.json", []byte(text))
		assert.ErrorContains(t, err, want)
	}
	got, err := manifest.ParseValues("f.json", []byte(`{"a": [1, null, true,],}`))
	require.NoError(t, err, "a comma too many changes no meaning")
	assert.Equal(t, manifest.Values{"a": []any{int64(1), nil, true}}, got)
}

func TestNumbersStayWhereTheyAreAllowed(t *testing.T) {
	objs := parse(t, `{apiVersion: v1, kind: Pod, metadata: {name: p, labels: {empty: }}, spec: {containers: [
		{resources: {limits: {cpu: 1}}, livenessProbe: {httpGet: {port: 80}}}]}}`)
	assert.Len(t, objs, 1)
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  password: "
	for _, value := range []string{
		"7731", "*7731", "!!bool 7731", "!!binary 7731=", "{7731a}", "[7731]", "@7731", "\"7731", "\"\\7731\"", "7731: x: y",
		"a\n  password: x7731", "a\n---7731",
	} {
		_, warnings, err := manifest.Parse("f.yaml", []byte(secret+value+"\n"))
		require.Error(t, err, value)
		assert.NotContains(t, fmt.Sprint(err, warnings), "7731")
	}
}

func TestProblemsComeTogetherAndInOrder(t *testing.T) {
	_, _, err := manifest.Parse("f.yaml", []byte(strings.Repeat("kind: A\n---\n", 1000)))
	require.Error(t, err)
	reported := strings.Split(err.Error(), "\n")
	require.Len(t, reported, 101)
	for i, line := range reported[:100] {
		assert.Contains(t, line, fmt.Sprintf("f.yaml:%d: ", 2*i+1))
	}
	assert.Contains(t, reported[100], "only the first 100")
}
