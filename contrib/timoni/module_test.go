package timoni_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

const shop = "testdata/shop"

func input(values manifest.Values) manifest.Input {
	return manifest.Input{Name: "web", Namespace: "shop", ServerVersion: "v1.34.3", Values: values}
}

func render(t *testing.T, src manifest.Source, values manifest.Values) *manifest.Bundle {
	t.Helper()
	bundle, err := manifest.Render(t.Context(), src, input(values))
	require.NoError(t, err)
	return bundle
}

func renderError(t *testing.T, src manifest.Source, values manifest.Values) error {
	t.Helper()
	_, err := src.Render(t.Context(), input(values))
	require.Error(t, err)
	return err
}

// moduleFS returns a module whose package, in dir, is a fixed head followed by body, from line 7 on.
func moduleFS(dir, pkg, body string) fstest.MapFS {
	return fstest.MapFS{
		"cue.mod/module.cue": {Data: []byte(`module: "example.com/app"`)},
		dir + "values.cue":   {Data: []byte("package " + pkg + "\nvalues: {}\n")},
		dir + "timoni.cue": {Data: []byte("package " + pkg + `
timoni: apiVersion: *"v1alpha1" | string
timoni: instance: {
	name:      string @tag(name)
	namespace: string @tag(namespace)
}
` + body)},
	}
}

func TestBuild(t *testing.T) {
	t.Parallel()
	bundle := render(t, timoni.Module(shop), nil)
	assert.Equal(t, manifest.Info{Name: "example.com/shop", Version: "0.0.0-devel"}, bundle.Info)
	assert.Empty(t, bundle.Warnings)
	assert.Equal(t, "sim.test/ready:v1", bundle.Values["image"])

	var got []string
	for _, stage := range bundle.Stages {
		for _, obj := range stage.Objects {
			got = append(got, fmt.Sprintln(stage.Name, obj.GetKind(), obj.GetNamespace(), obj.GetName(), obj.Origin, obj.GetAnnotations()))
		}
	}
	assert.Equal(t, `setup ConfigMap shop web templates/shop.cue:32 map[action.timoni.sh/prune:disabled davit.dev/prune:keep]
setup Secret shop web templates/shop.cue:44 map[action.timoni.sh/one-off:enabled davit.dev/create-only:true]
app Deployment shop web templates/shop.cue:51 map[action.timoni.sh/force:enabled action.timoni.sh/wait:disabled davit.dev/recreate:if-immutable davit.dev/wait:skip]
`, strings.Join(got, ""))
	assert.Equal(t, manifest.Values{
		"colour": "green", "size": "10", "hosts": "a,b", "versions": "0.0.0-devel on 1.34.3", "page": "Welcome.\n",
	}, bundle.Objects()[0].Object["data"])
	assert.Equal(t, manifest.Values{"password": "Y2hhbmdlLW1l"}, bundle.Objects()[1].Object["data"], "bytes are not encoded again")
}

func TestValuesOverDefaults(t *testing.T) {
	t.Parallel()
	src := timoni.FS(os.DirFS("testdata"), "shop", timoni.WithVersion("1.5.0"))
	const awkward = "\\(x) \"<é>\"\n😀\ufeff"
	bundle := render(t, src, manifest.Values{
		"replicas": nil,
		"extra":    manifest.Values{"new": manifest.Values{"deep": true}},
		"hosts":    []string{"x", "y", "z"},
		"settings": manifest.Values{"colour": nil, "_a.b#": awkward, "unknown": nil},
	})
	assert.Equal(t, int64(1), bundle.Values["replicas"], "a null leaves the schema's default")
	assert.Equal(t, manifest.Values{"new": manifest.Values{"deep": true}}, bundle.Values["extra"])
	assert.Equal(t, manifest.Values{
		"_a.b#": awkward, "size": "10", "hosts": "x,y,z", "versions": "1.5.0 on 1.34.3", "page": "Welcome.\n",
	}, bundle.Objects()[0].Object["data"])

	var wg sync.WaitGroup
	for i := range int64(8) {
		wg.Go(func() {
			bundle, err := src.Render(t.Context(), input(manifest.Values{"replicas": i}))
			if assert.NoError(t, err) {
				assert.Equal(t, i, bundle.Values["replicas"])
			}
		})
	}
	wg.Wait()
}

func TestBadValues(t *testing.T) {
	t.Parallel()
	for want, values := range map[string]manifest.Values{
		`templates/shop.cue:16: values.replicas: invalid value -1`:    {"replicas": -1},
		`templates/shop.cue:18: values.password: invalid value "***"`: {"password": "Hunter2!"},
		`values.replicas: conflicting values "***" and int`:           {"replicas": "Hunt"},
		`values.replicas: conflicting values`:                         {"replicas": manifest.Values{"a": 1}},
		`values.replica: field not allowed`:                           {"replica": 1},
	} {
		err := renderError(t, timoni.Module(shop), values)
		assert.ErrorIs(t, err, manifest.ErrInvalid)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "Hunt")
		assert.NotContains(t, err.Error(), "generated")
		assert.NotContains(t, err.Error(), "timoni.instance", "each fault is reported once")
	}
}

func TestApplySets(t *testing.T) {
	t.Parallel()
	fsys := moduleFS("edge/", "edge", `
_widget: {apiVersion: "example.com/v1", kind: "Widget", metadata: name: "a", spec: {big: 9007199254740993, ratio: 0.5}}
timoni: apply: "z-first": [null, {apiVersion: "v1", kind: "List", items: [_widget]}]
timoni: apply: second: [{apiVersion: "kustomize.config.k8s.io/v1beta1", kind: "Kustomization"}]
timoni: healthChecks: used: #HealthCheckForCondition & {group: "example.com"}
timoni: healthChecks: unused: #HealthCheck & {group: "example.com", kind: "Gadget"}`)
	bundle := render(t, timoni.FS(fsys, ".", timoni.WithPackage("edge")), nil)
	require.Len(t, bundle.Stages, 1)
	assert.Equal(t, "z-first", bundle.Stages[0].Name)
	require.Len(t, bundle.Objects(), 1)
	assert.Equal(t, manifest.Values{"big": int64(9007199254740993), "ratio": 0.5}, bundle.Objects()[0].Object["spec"])
	assert.Equal(t, []string{`the module's health check "used" is not evaluated: its objects are judged by the default rules`}, bundle.Warnings)
	assert.NotNil(t, bundle.Values)

	assert.ErrorContains(t, renderError(t, timoni.FS(fsys, "."), nil), "no package main")
}

func TestActionsAsLabels(t *testing.T) {
	t.Parallel()
	bundle := render(t, timoni.FS(moduleFS("", "main", `
timoni: apply: a: [{apiVersion: "v1", kind: "Secret", metadata: {name: "a", labels: "action.timoni.sh/prune": "Disabled"}}]`), "."), nil)
	assert.Equal(t, map[string]string{manifest.AnnotationPrune: "keep"}, bundle.Objects()[0].GetAnnotations())
}

func TestBadModules(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"timoni: apply: {":                             "timoni.cue:7: expected '}'",
		"timoni: apply: a: [missing]":                  `timoni.cue:7: timoni.apply.a: reference "missing" not found`,
		"timoni: apply: a: [{kind: string}]":           "timoni.cue:7: timoni.apply.a.0.kind: incomplete value string",
		"timoni: apply: a: 1":                          "timoni.cue:7",
		`timoni: apply: a: [{kind: "Pod"}]`:            "timoni.apply.a[0]: timoni.cue:7: ",
		`timoni: apply: a: [{data: '\xff'}]`:           "timoni.cue:7: timoni.apply.a[0].data: the bytes are not UTF-8",
		"other: 1":                                     "does not define timoni.apply",
		`timoni: {apply: {}, apiVersion: "v2"}`:        `timoni.apiVersion is "v2"`,
		"timoni: {apply: {}, instance: host!: string}": "timoni.instance.host: field is required",
	} {
		err := renderError(t, timoni.FS(moduleFS("", "main", body), "."), nil)
		assert.ErrorIs(t, err, manifest.ErrInvalid, body)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, renderError(t, timoni.Module("testdata"), nil), "not a module")
	assert.ErrorIs(t, renderError(t, timoni.Module("absent"), nil), os.ErrNotExist)
	assert.NotContains(t, renderError(t, timoni.Module("oic://me:hunter2@host/app"), nil).Error(), "hunter2")
	assert.ErrorContains(t, renderError(t, timoni.Module(shop, timoni.WithDigest("sha256:0")), nil), "no digest")
}

// It is not parallel, because it sets CUE_REGISTRY.
func TestNoCUERegistryIsAsked(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("CUE asked for %s", r.URL)
		http.NotFound(w, r)
	}))
	defer server.Close()
	t.Setenv("CUE_REGISTRY", strings.TrimPrefix(server.URL, "http://")+"+insecure")

	fsys := moduleFS("", "main", "timoni: apply: {}")
	fsys["cue.mod/module.cue"].Data = []byte(`module: "example.com/app@v0"
language: version: "v0.9.0"
deps: "example.com/lib@v0": v: "v0.1.0"`)
	fsys["more.cue"] = &fstest.MapFile{Data: []byte("package main\nimport \"example.com/lib@v0\"\nx: lib.x\n")}
	assert.ErrorContains(t, renderError(t, timoni.FS(fsys, "."), nil), "vendor it under cue.mod/pkg")
}

func TestDetect(t *testing.T) {
	t.Parallel()
	packaged, other := t.TempDir(), t.TempDir()
	fsys := moduleFS("edge/", "edge", "")
	require.NoError(t, os.CopyFS(packaged, fsys))
	delete(fsys, "edge/timoni.cue")
	require.NoError(t, os.CopyFS(other, fsys))
	for path, want := range map[string]bool{shop: true, packaged: true, other: false, "testdata": false, shop + "/timoni.cue": false} {
		assert.Equal(t, want, timoni.Detect(path), path)
	}
}

func TestReadValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	read := func(name, text string) (manifest.Values, error) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return timoni.ReadValues(filepath.Join(dir, name))
	}
	for name, text := range map[string]string{
		"a.cue":  "package main\nimport \"strings\"\n_n: 2\nvalues: {n: *(_n + 1) | int, hosts: strings.Split(\"a b\", \" \"), gone: null}",
		"b.CUE":  "\ufeffvalues: {\r\n\tn: 3\r\n\thosts: [\"a\", \"b\"]\r\n\tgone: null\r\n}",
		"c.yaml": "values: {\"n\": 3, hosts: [a, b], gone: null}",
		"d.json": `{"n": 3, "hosts": ["a", "b"], "gone": null}`,
	} {
		values, err := read(name, text)
		require.NoError(t, err, name)
		assert.Equal(t, manifest.Values{"n": int64(3), "hosts": []any{"a", "b"}, "gone": nil}, values, name)
	}
	for text, want := range map[string]string{
		"n: 3":                                 "bad.cue: want the values in a struct",
		"values: {\nn: int\n}":                 "bad.cue:2: values.n: incomplete value int",
		strings.Repeat(" ", 17<<20):            "over the limit of 16 MiB",
		"values: a: absent":                    `reference "absent" not found`,
		"values: a: \"Hunter2\"\nvalues: a: 1": "bad.cue:1: values.a: conflicting values",
		"values: a: 'Hunter2'\nvalues: a: 1":   "bad.cue:1: values.a: conflicting values",
	} {
		_, err := read("bad.cue", text)
		require.ErrorIs(t, err, manifest.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "Hunter2")
	}
}
