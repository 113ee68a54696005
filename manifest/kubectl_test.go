package manifest_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/manifest"
)

// readAsKubectl decodes with the libraries that kubectl uses, in the way that it does.
func readAsKubectl(data []byte) ([]map[string]any, error) {
	var out []map[string]any
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096)
	for {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return out, nil
		} else if err != nil {
			return nil, err
		}
		if text := string(bytes.TrimSpace(raw.Raw)); text == "" || text == "null" {
			continue
		}
		obj, _, err := unstructured.UnstructuredJSONScheme.Decode(raw.Raw, nil, nil)
		if err != nil {
			return nil, err
		}
		if list, ok := obj.(*unstructured.UnstructuredList); ok {
			for _, item := range list.Items {
				out = append(out, item.Object)
			}
		} else {
			out = append(out, obj.(*unstructured.Unstructured).Object)
		}
	}
}

// readWithKubectl has the real program print what it reads. With --local it asks no server.
func readWithKubectl(t *testing.T, path string) []map[string]any {
	t.Helper()
	kubectl := programs.Must(t, programs.Kubectl())["kubectl"]
	cmd := exec.CommandContext(t.Context(), kubectl, "label", "--local", "-R", "-f", path, "-o", "json", "absent-")
	cmd.Env = []string{"KUBECONFIG=" + os.DevNull, "HOME=" + t.TempDir()}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	objs, err := readAsKubectl(regexp.MustCompile(`(?m)^label "absent" not found.\n`).ReplaceAll(out, nil))
	require.NoError(t, err)
	for _, obj := range objs {
		// Removing a label leaves an empty map where there was none.
		if labels, _, _ := unstructured.NestedMap(obj, "metadata", "labels"); len(labels) == 0 {
			unstructured.RemoveNestedField(obj, "metadata", "labels")
		}
	}
	return objs
}

func oddValues() map[string]any {
	return map[string]any{
		"0644": int64(420), "0o17": int64(15), "0x1F": int64(31), "0b101": int64(5), "1_000": int64(1000), "089": int64(89),
		"9007199254740993": int64(9007199254740993), "-9223372036854775808": int64(-9223372036854775808),
		"18446744073709551615": 18446744073709551615.0, "1.10": 1.1, "1.0": int64(1), "1e3": int64(1000), ".5": 0.5, "+1": int64(1),
		"1e999": "1e999", "0x1p4": "0x1p4", "1.2.3": "1.2.3", "12:30": "12:30", "500m": "500m", "=": "=", "<<": "<<",
		"2001-01-01": "2001-01-01", "2001-12-14T21:59:43.10Z": "2001-12-14T21:59:43.10Z",
		"no": false, "Off": false, "y": true, "YES": true, "yEs": "yEs", "~": nil, "": nil, `"no"`: "no", "'1'": "1",
		"!!str 1": "1", `!!int "1"`: int64(1), "!!float 1": int64(1), "!!binary aGk=": "hi", "!custom 1": "1",
		"{1: a, yes: b, 1.50: c}":                     map[string]any{"1": "a", "true": "b", "1.5": "c"},
		"{a: &a {k: 1}, b: {<<: [*a, {k: 2, l: 3}]}}": map[string]any{"a": map[string]any{"k": int64(1)}, "b": map[string]any{"k": int64(1), "l": int64(3)}},
		"{k: 1, <<: {k: 2, l: 3}, l: 4}":              map[string]any{"k": int64(2), "l": int64(4)},
	}
}

func TestValuesAreWhatKubectlReads(t *testing.T) {
	t.Parallel()
	var all strings.Builder
	for text, want := range oddValues() {
		doc := widget + "value: " + text + "\n"
		assert.Equal(t, want, parse(t, doc)[0].Object["value"], text)
		all.WriteString("---\n" + doc)
	}
	file := filepath.Join(t.TempDir(), "odd.yaml")
	require.NoError(t, os.WriteFile(file, []byte(all.String()), 0o600))
	assert.Equal(t, readWithKubectl(t, file), contents(parse(t, all.String())))
}

func TestCorpusIsWhatKubectlReads(t *testing.T) {
	t.Parallel()
	versions, err := filepath.Glob(filepath.Join(corpus.Dir(t), "apps", "*", "v*"))
	require.NoError(t, err)
	require.NotEmpty(t, versions)
	for _, dir := range versions {
		t.Run(filepath.Base(filepath.Dir(dir))+"-"+filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			got := render(t, manifest.Path(dir)).Objects()
			var byLibrary []map[string]any
			require.NoError(t, filepath.WalkDir(dir, func(file string, entry os.DirEntry, err error) error {
				if err != nil || entry.IsDir() || filepath.Ext(file) != ".yaml" {
					return err
				}
				data, err := os.ReadFile(file)
				require.NoError(t, err)
				objs, err := readAsKubectl(data)
				byLibrary = append(byLibrary, objs...)
				return err
			}))
			for _, want := range [][]map[string]any{byLibrary, readWithKubectl(t, dir)} {
				require.Len(t, got, len(want))
				for i, obj := range want {
					delete(obj, "status")
					unstructured.RemoveNestedField(obj, "metadata", "creationTimestamp")
					require.Equal(t, obj, got[i].Object, got[i].Origin)
				}
			}
		})
	}
}

// FuzzParse checks that no input panics, and that whatever both davit and kubectl accept means the same to them.
func FuzzParse(f *testing.F) {
	for text := range oddValues() {
		f.Add("value: " + text)
	}
	f.Add("a: |+\n  b\n\n# c\nd: >-\n  e\n  f\n? g\n: - h\n")
	f.Add("a: &a [*a]\n---\n{\"kind\": \"List\", \"items\": [{}]}\n...\n")
	// The two parsers differ on a bare ! tag, which only the older one reports.
	bareTag := regexp.MustCompile(`!(<(!|%21)>)?([\s,\x{85}\x{2028}\x{2029}]|$)`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, _, err := manifest.Parse("f.json", []byte(text)); err != nil {
			require.ErrorIs(t, err, manifest.ErrInvalid)
		}
		data := []byte(widget + text)
		got, warnings, err := manifest.Parse("f.yaml", data)
		if err != nil {
			require.ErrorIs(t, err, manifest.ErrInvalid)
			return
		}
		want, err := readAsKubectl(data)
		if err != nil || len(want) != 1 || len(got) != 1 || len(warnings) > 0 || bareTag.MatchString(text) || strings.ContainsAny(text, "\r\uFEFF") {
			return
		}
		require.Equal(t, want[0], got[0].Object)
	})
}

func BenchmarkLoad(b *testing.B) {
	run := func(b *testing.B, src manifest.Source) {
		b.ReportAllocs()
		for b.Loop() {
			render(b, src)
		}
	}
	var small bytes.Buffer
	for i := range 1000 {
		fmt.Fprintf(&small, "---\n%s  labels:\n    app: shop\ndata:\n  a: \"%d\"\n  b: some text\n", configMap(fmt.Sprint("c", i)), i)
	}
	b.Run("1000 small", func(b *testing.B) { run(b, manifest.YAML(small.Bytes())) })
	b.Run("1000 small, kubectl's decoder", func(b *testing.B) { benchmarkKubectl(b, small.Bytes()) })
	b.Run("kube-prometheus", func(b *testing.B) { run(b, manifest.Path(kubePrometheus(b))) })
	b.Run("kube-prometheus, kubectl's decoder", func(b *testing.B) {
		var all []byte
		require.NoError(b, filepath.WalkDir(kubePrometheus(b), func(file string, entry os.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := os.ReadFile(file)
			all = fmt.Appendf(all, "\n---\n%s", data)
			return err
		}))
		benchmarkKubectl(b, all)
	})
}

func kubePrometheus(b *testing.B) string {
	return filepath.Join(corpus.Dir(b), "apps", "kube-prometheus", "v0.16.0")
}

func benchmarkKubectl(b *testing.B, data []byte) {
	b.ReportAllocs()
	for b.Loop() {
		_, err := readAsKubectl(data)
		require.NoError(b, err)
	}
}
