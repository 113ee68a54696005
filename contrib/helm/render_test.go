package helm_test

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

func TestRendersWhatHelmTemplateDoes(t *testing.T) {
	t.Parallel()
	command := helmCommand(t)
	dir := t.TempDir()
	output(t, command("package", shop, "--destination", dir))
	sources := map[string]manifest.Source{
		"folder":  helm.Chart(shop),
		"archive": helm.Chart(filepath.Join(dir, "shop-1.2.0.tgz")),
		"fs":      helm.FS(os.DirFS("testdata"), "shop"),
	}
	for name, text := range map[string]string{
		"defaults":          "{}",
		"overrides":         "{replicas: 3, settings: {size: 12.5, extra: true}, global: {tier: gold}}",
		"condition":         "db: {enabled: false}",
		"tag":               "{tags: {fast: true}, cache: {service: {port: 6379}}}",
		"nulls":             "{settings: {colour: null}, db: {service: {name: null}}}",
		"map over a scalar": "{settings: {colour: {dark: true}}, imported: none}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := command("template", "web", shop, "--namespace=shop", "--kube-version=v1.34.3", "--include-crds", "--skip-tests", "--values=-")
			cmd.Stdin = strings.NewReader(text)
			want, _, err := manifest.Parse("helm", output(t, cmd))
			require.NoError(t, err)
			values, err := manifest.ParseValues(name, []byte(text))
			require.NoError(t, err)

			for kind, src := range sources {
				bundle := render(t, src, input(values))
				got := bundle.Objects()
				assert.Equal(t, contents(want[:len(got)]), contents(got), "%s: objects, in order", kind)
				var hooks []manifest.Object
				for _, hook := range bundle.Hooks {
					hooks = append(hooks, hook.Object)
				}
				assert.ElementsMatch(t, contents(want[len(got):]), contents(hooks), "%s: hooks", kind)
			}
		})
	}
}

func contents(objects []manifest.Object) (out []*unstructured.Unstructured) {
	for _, obj := range objects {
		out = append(out, obj.Unstructured)
	}
	return out
}

func TestBundle(t *testing.T) {
	t.Parallel()
	bundle := render(t, helm.Chart(shop), input(manifest.Values{"replicas": 2}))
	assert.Equal(t, manifest.Info{Name: "shop", Version: "1.2.0", AppVersion: "7.0"}, bundle.Info)
	assert.Equal(t, "Shop web is open.\n", bundle.Notes)
	assert.Empty(t, bundle.Warnings)
	assert.Equal(t, int64(2), bundle.Values["replicas"])
	assert.Equal(t, "sql", bundle.Values["driver"])

	require.Len(t, bundle.Stages, 1)
	var origins []string
	for _, obj := range bundle.Objects() {
		origins = append(origins, obj.Origin.String())
	}
	assert.Equal(t, []string{"shop/crds/basket.yaml:1", "shop/templates/web.yaml", "shop/templates/config.yaml",
		"shop/charts/db/templates/service.yaml", "shop/templates/web.yaml"}, origins)

	var hooks []string
	for _, h := range bundle.Hooks {
		hooks = append(hooks, fmt.Sprint(kube.RefOf(h.Object.Unstructured), h.Weight, h.Phases, h.Delete, h.SelfContained))
	}
	assert.Equal(t, []string{
		"ConfigMap/web-zero -5 [post-uninstall] [succeeded failed] true",
		"ServiceAccount/web-migrate 0 [pre-install pre-upgrade] [before-creation] true",
		"Job/web-migrate 0 [pre-install pre-upgrade] [] true",
	}, hooks)

	assert.Equal(t, "Shop web is open.\n\nStore db is up.\n", render(t, helm.Chart(shop, helm.WithSubNotes(true)), input(nil)).Notes)
	assert.NotNil(t, render(t, helm.FS(chartFS("1.0.0"), "."), input(nil)).Values, "a chart without defaults still takes values")
}

func TestInputReachesTemplates(t *testing.T) {
	t.Parallel()
	data := configData(t, render(t, helm.Chart(shop), manifest.Input{
		Name: "web", Namespace: "shop", Revision: 4, IsUpgrade: true,
		ServerVersion: "v1.31.2-gke.100", APIVersions: []string{"v1"},
		Values: manifest.Values{"settings": map[string]int64{"size": 9007199254740993}},
	}))
	assert.JSONEq(t, `{"Name":"web","Namespace":"shop","Revision":4,"IsInstall":false,"IsUpgrade":true,"Service":"Helm"}`, data["release"])
	assert.Equal(t, "v1.31.2-gke.100 false", data["cluster"])
	assert.Equal(t, "true", data["baskets"], "the chart's own CRDs count as served")
	assert.Equal(t, "9007199254740993", data["size"])
}

func TestRenderingsShareNothing(t *testing.T) {
	t.Parallel()
	fsys := chartFS("1.0.0",
		"Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [{name: sub, version: '*', condition: with}]}",
		"values.yaml", "defaults: {}",
		"charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}",
		"templates/config.yaml", configMap(`seen: "{{ len .Values.defaults }} {{ len .Values.given }} {{ len .Subcharts }}"`)+
			`{{ $_ := set .Values.defaults "x" 1 }}{{ $_ := set .Values.given "x" 1 }}`)
	src := helm.FS(fsys, ".")
	given := manifest.Values{}
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() {
			bundle, err := src.Render(t.Context(), input(manifest.Values{"with": i%2 == 1, "given": given}))
			if assert.NoError(t, err) {
				assert.Equal(t, fmt.Sprint("0 0 ", i%2), configData(t, bundle)["seen"])
			}
		})
	}
	wg.Wait()
	assert.Empty(t, given)
}

// It is not parallel, because it listens to the process's log, where slog's default logger writes too.
func TestWarnsWithoutPrinting(t *testing.T) {
	var printed bytes.Buffer
	log.SetOutput(&printed)
	defer log.SetOutput(os.Stderr)

	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, chartFS("1.0.0",
		"Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0, deprecated: true}",
		"requirements.yaml", "dependencies: [{name: sub, version: '*', condition: with, import-values: [absent]}]",
		"values.yaml", "auth: {password: {from: hunter2}}",
		"values.schema.json", `{"$ref": "urn:example:unknown"}`,
		"charts/sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}",
		"crds/again.yaml", configMap("from: crds"),
		"templates/later.yaml", configMap("from: later"),
		"templates/old.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: old, annotations: {helm.sh/hook: crd-install}}}",
	)))
	require.NoError(t, os.Symlink("values.yaml", filepath.Join(dir, "link")))
	bundle := render(t, helm.Chart(dir), input(manifest.Values{"with": "yes", "auth": manifest.Values{"password": "s3cret"}}))

	assert.Equal(t, []string{
		"chart app imports exports.absent from sub-chart sub, which has no such map",
		"value auth.password is a map in one place and not in another, so the two are not merged",
		"value with is not true or false, so it does not switch sub-chart sub",
		"chart app is deprecated",
		`app/templates/old.yaml: Secret/old is left out, as Helm leaves it out: there is no hook "crd-install"`,
		"app/templates/config.yaml: ConfigMap/app is defined again in app/templates/later.yaml, which wins",
	}, bundle.Warnings)
	assert.Len(t, bundle.Objects(), 1)
	assert.Equal(t, "later", configData(t, bundle)["from"])
	assert.Empty(t, printed.String())
}

func TestSchemaErrors(t *testing.T) {
	t.Parallel()
	err := renderError(t, helm.Chart(shop), manifest.Values{
		"replicas": "many", "password": "Hunter2!", "image": nil,
		"db": manifest.Values{"service": manifest.Values{"port": 70000}},
	})
	assert.ErrorIs(t, err, manifest.ErrInvalid)
	assert.EqualError(t, err, `chart testdata/shop: the values do not fit the schema:
  missing property 'image' (shop/values.schema.json)
  password: does not match the pattern "^[a-z-]+$" (shop/values.schema.json)
  replicas: got string, want integer (shop/values.schema.json)
  db.service.port: maximum: got 70,000, want 65,535 (shop/charts/db/values.schema.json)`)
}

func TestBadCharts(t *testing.T) {
	t.Parallel()
	const head = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
	for _, c := range []struct{ file, text, want string }{
		{"Chart.yaml", "name: [", "Chart.yaml"},
		{"Chart.yaml", "", "name is required"},
		{"Chart.yaml", "{apiVersion: v9, name: app, version: 1.0.0}", `apiVersion "v9"`},
		{"Chart.yaml", head + "type: library", "library chart"},
		{"Chart.yaml", head + "kubeVersion: <1.20", "needs Kubernetes <1.20, not v1.34.3"},
		{"Chart.yaml", head + "dependencies: [{name: redis}]", "redis, which charts/ lacks: run helm dependency build"},
		{"Chart.yaml", head + "dependencies: [null]", "dependencies must not contain empty"},
		{"values.yaml", "- a", "values.yaml"},
		{"values.schema.json", "{", "app/values.schema.json"},
		{"values.schema.json", `{"$ref": "other.json"}`, "not an http:// or https:// URL"},
		{".helmignore", "a/**", ".helmignore"},
		{".helmignore", "t*[", ".helmignore"},
		{"charts/sub.tgz", "text", "charts/sub.tgz: not a gzipped archive"},
		{"crds/bad.yaml", "a: [", "app/crds/bad.yaml"},
		{"templates/bad.yaml", "\n{{ nothing }}", "app/templates/bad.yaml:2"},
		{"templates/bad.yaml", `{{ required "give a host" .Values.host }}`, "give a host"},
		{"templates/bad.yaml", configMap("a: b") + "---\nmetadata: {name: x}", "rendered document 2: app/templates/bad.yaml"},
	} {
		err := renderError(t, helm.FS(chartFS("1.0.0", c.file, c.text), "."), nil)
		assert.ErrorIs(t, err, manifest.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
	}
	assert.ErrorContains(t, renderError(t, helm.Chart("testdata"), nil), "not a chart")
	assert.ErrorContains(t, renderError(t, helm.Chart("stable/redis"), nil), "its repository's URL")
	assert.ErrorContains(t, renderError(t, helm.Chart(shop+"/values.yaml"), nil), "not a gzipped archive")
	assert.ErrorContains(t, renderError(t, helm.Chart(shop, helm.WithVersion("^2")), nil), `no version meets "^2" (found 1.2.0)`)
	assert.ErrorContains(t, renderError(t, helm.Chart(shop), manifest.Values{"db": "hunter2"}), "value db must be a map")
	assert.ErrorIs(t, renderError(t, helm.FS(nil, "."), nil), manifest.ErrInvalid)
}

func TestTemplateErrorsHideValues(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`{{ tpl .Values.password . }}`:                          "cannot parse template",
		`{{ tpl (print (upper .Values.user) "{{ .a.b }}") . }}`: "nil pointer",
		`{{ range .Values.password }}{{ end }}`:                 "range can't iterate over ***",
		`{{ fail (print "standalone is not " .Values.mode) }}`:  "standalone is not standalone",
	} {
		err := renderError(t, helm.FS(chartFS("1.0.0", "templates/secret.yaml", text), "."),
			manifest.Values{"password": "hunter2{{", "user": "hunter2", "mode": "standalone", "nameOverride": "secret"})
		require.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "app/templates/secret.yaml:1")
		assert.NotContains(t, strings.ToLower(err.Error()), "hunter2")
	}
}

func TestDetect(t *testing.T) {
	t.Parallel()
	packed := filepath.Join(t.TempDir(), "app.tgz")
	require.NoError(t, os.WriteFile(packed, nil, 0o600))
	for path, want := range map[string]bool{
		shop: true, packed: true, "https://example.com/app-1.0.0.tgz?token=x": true,
		"testdata": false, shop + "/values.yaml": false, "absent.tgz": false, "https://example.com/app.yaml": false,
	} {
		assert.Equal(t, want, helm.Detect(path), path)
	}
}

func TestSet(t *testing.T) {
	t.Parallel()
	base := manifest.Values{"ports": []any{manifest.Values{"name": "a", "port": int64(80)}}}
	got, err := helm.Set(base, "ports[0].name=b,n=3", `gone=null,hosts={x,y},a\.b=1\,2`)
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{
		"ports": []any{manifest.Values{"name": "b", "port": int64(80)}},
		"n":     int64(3), "gone": nil, "hosts": []any{"x", "y"}, "a.b": "1,2",
	}, got)
	assert.Equal(t, []any{manifest.Values{"name": "a", "port": int64(80)}}, base["ports"])

	got, err = helm.SetString(nil, "tag=10")
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{"tag": "10"}, got)

	got, err = helm.Set(nil)
	require.NoError(t, err)
	assert.Nil(t, got)

	_, err = helm.Set(nil, "password=open,sesame")
	require.ErrorIs(t, err, manifest.ErrInvalid)
	assert.NotContains(t, err.Error(), "sesame")
	_, err = helm.Set(nil, "replicas")
	assert.ErrorContains(t, err, `key "replicas" has no value`)
}
