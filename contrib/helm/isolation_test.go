package helm_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

const endless = `{{ range until 100000 }}{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}{{ end }}`

func TestRunawayTemplatesAreRefused(t *testing.T) {
	t.Parallel()
	const memory, nested = "ran out of memory, of which it may take 192 MiB", "nested too deeply"
	for text, want := range map[string]string{
		`{{ tpl .Values.self . }}`: "calls itself",
		`{{ define "x" }}{{ template "x" . }}{{ end }}{{ template "x" . }}`:     nested,
		`{{ $d := dict }}{{ $_ := set $d "a" $d }}{{ $d }}`:                     nested,
		`{{ until 2000000000 }}`:                                                memory,
		`{{ repeat 4000000000000 "x" }}`:                                        memory,
		`{{ $s := "x" }}{{ range until 60 }}{{ $s = print $s $s }}{{ end }}`:    memory,
		`{{ $s := indent 100000 "" }}{{ range until 100000 }}{{ $s }}{{ end }}`: memory,
	} {
		src := helm.FS(chartFS("1.0.0", "templates/a.yaml", text, "templates/0.yaml", ""), ".", helm.WithIsolation(isolate.Limits{Memory: 192 << 20, CPU: time.Minute}))
		err := renderError(t, src, manifest.Values{"self": "{{ tpl .Values.self . }}"})
		require.ErrorIs(t, err, manifest.ErrInvalid, text)
		assert.ErrorContains(t, err, "app/templates/a.yaml: ", text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestProcessorTimeIsLimited(t *testing.T) {
	t.Parallel()
	limited := func(cpu time.Duration, files ...string) manifest.Source {
		return helm.FS(chartFS("1.0.0", files...), ".", helm.WithIsolation(isolate.Limits{CPU: cpu}))
	}
	defs := `"d0": {"type": "string"}`
	for i := range 60 {
		defs += fmt.Sprintf(`, "d%d": {"anyOf": [{"$ref": "#/$defs/d%[2]d"}, {"$ref": "#/$defs/d%[2]d"}]}`, i+1, i)
	}
	for _, file := range [][]string{{"templates/a.yaml", endless}, {"values.schema.json", `{"$ref": "#/$defs/d60", "$defs": {` + defs + `}}`}} {
		err := renderError(t, limited(300*time.Millisecond, file...), nil)
		require.ErrorIs(t, err, isolate.ErrLimit)
		assert.ErrorContains(t, err, "300ms of processor time")
	}
	render(t, limited(600*time.Millisecond, "templates/a.yaml", `{{ range until 16 }}{{ $_ := bcrypt "x" }}{{ end }}`), input(nil))
	assert.ErrorIs(t, renderError(t, limited(-1), nil), manifest.ErrInvalid)
}

func TestIsolatedRenderingEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	_, err := helm.FS(chartFS("1.0.0", "templates/a.yaml", endless), ".", helm.WithIsolation(isolate.Limits{CPU: time.Hour})).Render(ctx, input(nil))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, manifest.ErrInvalid)
}

func TestIsolationChangesNoResult(t *testing.T) {
	t.Parallel()
	cluster, err := kube.New(env.Get(t).Config())
	require.NoError(t, err)
	schemas := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(`{"required": ["list"]}`)) }))
	defer schemas.Close()
	online := input(manifest.Values{"list": []any{}, "map": manifest.Values{}, "nulls": []any{nil}, "none": []string(nil), "n": manifest.Int(3), "zero": 0, "off": false})
	online.Cluster, online.APIVersions = cluster, []string{"v1"}
	probe := chartFS("1.0.0", "values.schema.json", fmt.Sprintf(`{"$ref": %q}`, schemas.URL), "templates/config.yaml",
		`{{ define "down" }}{{ range list 1 }}{{ if gt $ 0 }}{{ include "down" (sub $ 1) }}{{ end }}{{ end }}{{ end }}{{ include "down" 900 }}`+
			configMap(`a: {{ printf "%#v" (list .Values .Capabilities.APIVersions (lookup "v1" "Namespace" "" "default") (lookup "v1" "Secret" "default" "no")) | quote }}`))
	for _, c := range []struct {
		source func(...helm.Option) manifest.Source
		in     manifest.Input
	}{
		{func(o ...helm.Option) manifest.Source { return helm.Chart(shop, append(o, helm.WithSubNotes(true))...) }, input(nil)},
		{func(o ...helm.Option) manifest.Source { return helm.FS(probe, ".", o...) }, online},
	} {
		assert.Equal(t, render(t, c.source(), c.in), render(t, c.source(helm.WithIsolation(isolate.Limits{})), c.in))
	}
	want, got := renderError(t, helm.FS(probe, "."), nil), renderError(t, helm.FS(probe, ".", helm.WithIsolation(isolate.Limits{})), nil)
	assert.EqualError(t, got, want.Error())
	assert.ErrorIs(t, got, manifest.ErrInvalid)
}

func TestPanicUnderLookupReachesTheCaller(t *testing.T) {
	t.Parallel()
	cfg, _ := faults.Wrap(env.Get(t).Config(), func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.Contains(req.URL.Path, "/secrets/") {
			panic("the caller's")
		}
		return next.RoundTrip(req)
	})
	cluster, err := kube.New(cfg)
	require.NoError(t, err)
	for _, opts := range [][]helm.Option{nil, {helm.WithIsolation(isolate.Limits{})}} {
		src := helm.FS(chartFS("1.0.0", "templates/a.yaml", `{{ lookup "v1" "Secret" "default" "a" }}`), ".", opts...)
		assert.PanicsWithValue(t, "the caller's", func() { _, _ = src.Render(t.Context(), manifest.Input{Cluster: cluster}) })
	}
}

func TestEndlessIncludeHasAShortError(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`{{ define "x" }}{{ include "x" . }}{{ end }}{{ include "x" . }}`:                                                          `template "x" includes itself`,
		`{{ define "x" }}{{ include "y" . }}{{ end }}{{ define "y" }}{{ include "x" . }}{{ end }}{{ include "y" . }}`:              `template "y" includes itself`,
		`{{ define "x" }}{{ if lt . 200 }}{{ include "x" (add . 1) }}{{ else }}{{ div 1 0 }}{{ end }}{{ end }}{{ include "x" 0 }}`: "divide by zero",
	} {
		message := renderError(t, helm.FS(chartFS("1.0.0", "templates/a.yaml", text), "."), nil).Error()
		require.Less(t, len(message), 1000)
		assert.Contains(t, message, "app/templates/a.yaml:1")
		assert.Contains(t, message, want)
	}
}

func TestSetIsBounded(t *testing.T) {
	t.Parallel()
	var wide, long []string
	for i := range 2000 {
		wide, long = append(wide, fmt.Sprintf("k%d[65535]=1", i)), append(long, fmt.Sprintf("list[%d].a=1", i))
	}
	for _, assignments := range [][]string{
		{"a" + strings.Repeat("[65535]", 100) + "=1"}, {strings.Repeat(`a[+6\5535].`, 25) + "a=1"}, {"a" + strings.Repeat("[0]", 1000) + "=1"},
		{"x={y}a" + strings.Repeat("[65535]", 100) + "=1"}, wide[:100], {strings.Join(wide[:100], ",")},
	} {
		for _, set := range []func(manifest.Values, ...string) (manifest.Values, error){helm.Set, helm.SetTyped, helm.SetString} {
			_, err := set(nil, assignments...)
			require.ErrorIs(t, err, manifest.ErrInvalid)
			require.ErrorContains(t, err, "over the limit")
			require.Less(t, len(err.Error()), 300)
		}
	}
	got, err := helm.Set(nil, append(long, "a[65535]=1", "text="+strings.Repeat("[65535]", 100))...)
	require.NoError(t, err)
	assert.Len(t, got["list"], 2000)
}

// BenchmarkIsolation shows what a child process adds to a rendering.
func BenchmarkIsolation(b *testing.B) {
	for name, opts := range map[string][]helm.Option{"without": nil, "with": {helm.WithIsolation(isolate.Limits{})}} {
		src := helm.Chart(shop, opts...)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := src.Render(b.Context(), input(nil))
				require.NoError(b, err)
			}
		})
	}
}
