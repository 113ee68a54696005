package manifest_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

func TestTransformers(t *testing.T) {
	const (
		deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\n"
		job        = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\n"
		service    = "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n"
		workload   = "spec: {selector: {matchLabels: {a: b}}, template: {}}"
	)
	kv := map[string]string{"k": "v"}
	for name, c := range map[string]struct {
		transformer manifest.Transformer
		in, want    string
	}{
		"labels":      {manifest.Labels(kv), configMap("a") + "  labels: {a: b, k: old}", configMap("a") + "  labels: {a: b, k: v}"},
		"annotations": {manifest.Annotations(kv), configMap("a") + "  annotations:", annotated("a", "k: v")},
		"pod labels": {manifest.PodLabels(kv), deployment + workload,
			deployment + "spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {k: v}}}}"},
		"no pod": {manifest.PodLabels(kv), widget + workload, widget + workload},
		"selector": {manifest.SelectorLabels(kv), deployment + workload,
			deployment + "spec: {selector: {matchLabels: {a: b, k: v}}, template: {metadata: {labels: {k: v}}}}"},
		"a Job's selector": {manifest.SelectorLabels(kv), job + "spec: {template: {}}", job + "spec: {template: {metadata: {labels: {k: v}}}}"},
		"Service":          {manifest.SelectorLabels(kv), service + "spec: {selector: {a: b}}", service + "spec: {selector: {a: b, k: v}}"},
		"no selector":      {manifest.SelectorLabels(kv), service + "spec: {selector: {}}", service + "spec: {selector: {}}"},
		"pull secrets": {manifest.ImagePullSecrets("a", "b", "b"), job + "spec: {template: {spec: {imagePullSecrets: [{name: a}]}}}",
			job + "spec: {template: {spec: {imagePullSecrets: [{name: a}, {name: b}]}}}"},
	} {
		t.Run(name, func(t *testing.T) {
			objs := parse(t, c.in)
			src := fixed(&manifest.Bundle{
				Stages: []manifest.Stage{{Objects: objs}},
				Hooks:  []manifest.Hook{{Object: objs[0], Phases: []manifest.Phase{manifest.PreInstall}}},
			})
			b, want := render(t, manifest.Transform(src, c.transformer)), parse(t, c.want)
			assert.Equal(t, want, b.Objects())
			assert.Equal(t, want[0], b.Hooks[0].Object)
			assert.Equal(t, parse(t, c.in), render(t, src).Objects(), "the source must not change")
		})
	}
}

func TestWhere(t *testing.T) {
	src := manifest.FS(tree(map[string]string{
		"shop/charts/db/charts/metrics/templates/a.yaml": configMap("metrics"),
		"shop/charts/db/templates/a.yaml":                configMap("db-a") + "  namespace: data\n",
		"shop/charts/db2/templates/b.yaml":               configMap("db-b") + "  labels: {tier: back}\n",
		"shop/templates/b.yaml":                          widget,
	}))
	for _, c := range []struct {
		match manifest.Match
		want  []string
	}{
		{manifest.Match{}, []string{"metrics", "db-a", "db-b", "w"}},
		{manifest.Match{Group: "core"}, []string{"metrics", "db-a", "db-b"}},
		{manifest.Match{Group: "example.com"}, []string{"w"}},
		{manifest.Match{Kind: "ConfigMap", File: "b.yaml"}, []string{"db-b"}},
		{manifest.Match{Name: "db-*"}, []string{"db-a", "db-b"}},
		{manifest.Match{Namespace: "data"}, []string{"db-a"}},
		{manifest.Match{Labels: map[string]string{"tier": "back"}}, []string{"db-b"}},
		{manifest.Match{Labels: map[string]string{"tier": ""}}, nil},
		{manifest.Match{File: "db/templates/*"}, []string{"db-a"}},
		{manifest.Match{Subchart: "db"}, []string{"metrics", "db-a"}},
		{manifest.Match{Subchart: "db/metrics"}, []string{"metrics"}},
	} {
		var got []string
		render(t, manifest.Transform(src, manifest.Where(c.match, manifest.Each(func(obj *manifest.Object) error {
			got = append(got, obj.GetName())
			return nil
		}))))
		assert.Equal(t, c.want, got, "%+v", c.match)
	}
}

func TestTransformErrors(t *testing.T) {
	src := documents(configMap("a"))
	err := refusal(t, manifest.Transform(src, func(*manifest.Object) error { return io.EOF }))
	require.ErrorIs(t, err, io.EOF)
	assert.EqualError(t, err, "<input>:1: transform ConfigMap/a: EOF")
	assert.ErrorContains(t, refusal(t, manifest.Transform(src, nil)), "a transformer is nil")
	assert.ErrorContains(t, refusal(t, manifest.Transform(src, manifest.Where(manifest.Match{File: "["}))), "syntax error in pattern")
}
