package manifest_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/manifest"
)

func input() manifest.Input { return manifest.Input{Name: "web", Namespace: "shop"} }

func render(t testing.TB, src manifest.Source) *manifest.Bundle {
	t.Helper()
	b, err := manifest.Render(t.Context(), src, input())
	require.NoError(t, err)
	return b
}

func refusal(t testing.TB, src manifest.Source) error {
	t.Helper()
	_, err := manifest.Render(t.Context(), src, input())
	require.ErrorIs(t, err, manifest.ErrInvalid)
	return err
}

func fixed(b *manifest.Bundle) manifest.Source {
	return manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) { return b, nil })
}

func documents(docs ...string) manifest.Source {
	return manifest.YAML([]byte(strings.Join(docs, "---\n")))
}

func annotated(name, annotations string) string {
	return configMap(name) + "  annotations: {" + annotations + "}\n"
}

const generatedHook = "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: migrate-, annotations: {davit.dev/hook: pre-install}}\n"

func TestRenderArrangesAndLeavesTheSourceAlone(t *testing.T) {
	text := strings.Join([]string{
		annotated("late", `davit.dev/stage: "10"`), configMap("plain"), annotated("early", `davit.dev/stage: "-1"`),
		annotated("middle", `davit.dev/stage: "2"`), generatedHook,
		annotated("hook", `davit.dev/hook: "pre-install, post-upgrade", davit.dev/hook-weight: "-5", davit.dev/hook-delete: "succeeded,failed"`),
	}, "---\n")
	original := func() *manifest.Bundle {
		return &manifest.Bundle{Notes: "hello", Stages: []manifest.Stage{
			{Name: "empty"}, {Name: "app", Objects: parse(t, text)}, {Name: "last", Objects: parse(t, configMap("z"))},
		}}
	}
	raw := original()
	b := render(t, fixed(raw))
	assert.Equal(t, original(), raw)
	assert.Equal(t, "hello", b.Notes)
	assert.Equal(t, []string{"early", "plain", "middle", "late", "z"}, names(b.Objects()))
	var stages []string
	for _, stage := range b.Stages {
		stages = append(stages, stage.Name)
	}
	assert.Equal(t, []string{"app/-1", "app/0", "app/2", "app/10", "last"}, stages)
	assert.Same(t, raw.Stages[2].Objects[0].Unstructured, b.Stages[4].Objects[0].Unstructured)
	require.Len(t, b.Hooks, 2)
	assert.Equal(t, manifest.Hook{
		Object: raw.Stages[1].Objects[5], Phases: []manifest.Phase{manifest.PreInstall, manifest.PostUpgrade}, Weight: -5,
		Delete: []manifest.DeletePolicy{manifest.DeleteOnSuccess, manifest.DeleteOnFailure},
	}, b.Hooks[1])
	assert.Equal(t, b, render(t, fixed(b)), "rendering again changes nothing")
}

func TestGeneratedHookNames(t *testing.T) {
	src := documents(generatedHook, generatedHook, strings.Replace(generatedHook, "migrate-", strings.Repeat("a", 80), 1))
	hooks := render(t, src).Hooks
	assert.Regexp(t, `^migrate-[0-9a-f]{5}$`, hooks[0].Object.GetName())
	assert.NotEqual(t, hooks[0].Object.GetName(), hooks[1].Object.GetName())
	assert.Len(t, hooks[2].Object.GetName(), 63)
	assert.Equal(t, hooks, render(t, src).Hooks)

	other, err := manifest.Render(t.Context(), src, manifest.Input{Name: "other", Namespace: "shop"})
	require.NoError(t, err)
	assert.NotEqual(t, hooks[0].Object.GetName(), other.Hooks[0].Object.GetName())
}

func TestRenderReportsEveryProblem(t *testing.T) {
	err := refusal(t, documents(
		configMap("twice"), strings.Replace(configMap("twice"), "v1", "v2", 1)+"  namespace: shop\n",
		annotated("a", "davit.dev/stage: first, davit.dev/prune: never, davit.dev/stag: x, davit.dev/wait: 'no'"),
		annotated("b", "davit.dev/hook: pre-instal, davit.dev/hook-delete: always, davit.dev/hook-weight: '1.5'"),
		annotated("c", "davit.dev/recreate: 'true', davit.dev/create-only: 'yes', davit.dev/restart-on-config: ''"),
		annotated("h", "davit.dev/hook: 'pre-install,pre-upgrade'"), annotated("h", "davit.dev/hook: pre-upgrade"),
		"apiVersion: v1\nkind: Pod\nmetadata: {generateName: p-}\n",
	))
	wants := []string{
		"<input>:6: ConfigMap/twice is defined twice, first at <input>:1: remove or rename one",
		`<input>:12: ConfigMap/a: the annotation davit.dev/stage is "first": write an integer`,
		`davit.dev/prune is "never": write "keep"`, `"davit.dev/stag" is unknown`, `davit.dev/wait is "no": write "skip"`,
		`davit.dev/hook is "pre-instal"`, `davit.dev/hook-delete is "always"`, `davit.dev/hook-weight is "1.5"`,
		`davit.dev/recreate is "true"`, `davit.dev/create-only is "yes"`, `davit.dev/restart-on-config is ""`,
		"ConfigMap/h is defined twice as a pre-upgrade hook", "only a hook may have just a generateName",
	}
	for _, want := range wants {
		assert.ErrorContains(t, err, want)
	}
	assert.Len(t, strings.Split(err.Error(), "\n"), len(wants))
}

func TestRepeatsThatAreAllowed(t *testing.T) {
	b := render(t, documents(
		configMap("a"), configMap("a")+"  namespace: other\n", strings.Replace(configMap("a"), "v1", "example.com/v1", 1),
		annotated("a", "davit.dev/hook: pre-install"), annotated("a", "davit.dev/hook: 'pre-upgrade,pre-upgrade'"),
		annotated("b", "davit.dev/ignore-fields: anything, davit.dev/hook-weight: '1'"),
	))
	assert.Len(t, b.Objects(), 4)
	assert.Len(t, b.Hooks, 2)
	require.Len(t, b.Warnings, 1)
	assert.Contains(t, b.Warnings[0], "ConfigMap/b is no hook")
}

func TestRenderChecksOtherPeoplesSources(t *testing.T) {
	assert.ErrorContains(t, refusal(t, nil), "the source is nil")
	assert.ErrorContains(t, refusal(t, manifest.Stages(manifest.SourceFunc(nil))), "the source is nil")
	assert.ErrorContains(t, refusal(t, fixed(nil)), "neither a bundle nor an error")

	object := func(labels any) manifest.Object {
		return manifest.Object{Unstructured: &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{"name": "p", "labels": labels},
		}}}
	}
	err := refusal(t, fixed(&manifest.Bundle{
		Stages: []manifest.Stage{{Objects: []manifest.Object{{}, object(map[string]int{"a": 1}), object(make(chan int))}}},
		Hooks:  []manifest.Hook{{Object: object(nil)}, {Object: object(nil), Phases: []manifest.Phase{"test"}, Delete: []manifest.DeletePolicy{"x"}}},
	}))
	for _, want := range []string{"an object is nil", "labels.a is read as a number", "chan int", "would never run", `phase is "test"`, `policy is "x"`} {
		assert.ErrorContains(t, err, want)
	}

	b := render(t, fixed(&manifest.Bundle{Stages: []manifest.Stage{{Objects: []manifest.Object{object(map[string]string{"a": "b"})}}}}))
	assert.Equal(t, map[string]string{"a": "b"}, b.Objects()[0].DeepCopy().GetLabels())
}

func TestValuesNeedASourceThatTakesThem(t *testing.T) {
	in := manifest.Input{Values: manifest.Values{"a": 1}}
	_, err := manifest.Render(t.Context(), documents(configMap("a")), in)
	assert.ErrorIs(t, err, manifest.ErrNoValues)
	assert.ErrorIs(t, err, manifest.ErrInvalid)

	takes := fixed(&manifest.Bundle{Values: manifest.Values{}})
	_, err = manifest.Render(t.Context(), manifest.Stages(documents(configMap("a")), takes), in)
	assert.NoError(t, err)
	_, err = manifest.Render(t.Context(), documents(configMap("a")), manifest.Input{Values: manifest.Values{}})
	assert.NoError(t, err)
	_, err = manifest.Render(t.Context(), takes, manifest.Input{Values: manifest.MergeValues(manifest.Values{"f": func() {}})})
	assert.ErrorIs(t, err, manifest.ErrInvalid)
}

func TestStages(t *testing.T) {
	b := render(t, manifest.Stages(
		documents(annotated("a", "davit.dev/stage: '9'"), annotated("hook", "davit.dev/hook: pre-install")),
		fixed(&manifest.Bundle{Info: manifest.Info{Name: "one"}, Notes: "one\n", Warnings: []string{"w1"}, Values: manifest.Values{"a": 1, "b": 1}}),
		fixed(&manifest.Bundle{Info: manifest.Info{Name: "two"}, Notes: "two\n", Warnings: []string{"w2"}, Values: manifest.Values{"b": 2}}),
		documents(configMap("b")),
	))
	assert.Len(t, b.Stages, 2)
	assert.Equal(t, []string{"a", "b"}, names(b.Objects()))
	assert.Len(t, b.Hooks, 1)
	assert.Equal(t, "one", b.Info.Name)
	assert.Equal(t, "one\n\ntwo\n", b.Notes)
	assert.Equal(t, []string{"w1", "w2"}, b.Warnings)
	assert.Equal(t, manifest.Values{"a": int64(1), "b": int64(2)}, b.Values)
}

func TestImages(t *testing.T) {
	b := render(t, documents(
		"{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {initContainers: [{image: z}], containers: [{image: b}, {image: z}, {}]}}\n",
		generatedHook+"spec: {template: {spec: {containers: [{image: a}]}}}\n",
	))
	assert.Equal(t, []string{"a", "b", "z"}, b.Images())
}
