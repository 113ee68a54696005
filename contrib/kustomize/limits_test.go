package kustomize_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

type excess struct {
	files func() map[string]string
	want  string
	// slow ones take seconds, since kustomize works through what comes before the limit.
	slow bool
}

func excesses() map[string]excess {
	const values = "limit of 1000000 keys and values"
	laughs := "{l0: &l0 [a]"
	for i := range 40 {
		laughs += fmt.Sprintf(", l%[1]d: &l%[1]d [*l%[2]d, *l%[2]d]", i+1, i)
	}
	laughs += "}"
	patch := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}, x: " + laughs + "}"
	with := func(kustomization string, b func() string) func() map[string]string {
		return func() map[string]string {
			return map[string]string{
				"kustomization.yaml": kustomization, "a.yaml": account + "a", "b.yaml": b(),
				"t.yaml": "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: t}, path: b.yaml}",
			}
		}
	}
	bomb := func() string { return patch }
	many := func(count int, file func(i int) string) func() map[string]string {
		return func() map[string]string {
			files := map[string]string{"kustomization.yaml": "resources:\n"}
			for i := range count {
				files["kustomization.yaml"] += fmt.Sprintf("- %d.yaml\n", i)
				files[fmt.Sprint(i, ".yaml")] = file(i)
			}
			return files
		}
	}
	object := func(field func() string) func(int) string {
		return func(i int) string { return fmt.Sprintf("%sa%d\nx: %s\n---\n", account, i, field()) }
	}
	repeat := func(before, text string, n int, after string) func() string {
		return func() string { return before + strings.Repeat(text, n) + after }
	}
	return map[string]excess{
		"file":                {files: with("resources: [b.yaml]", repeat("", "#", 16<<20+1, "")), want: "limit of 16 MiB"},
		"punctuation":         {files: with("resources: [b.yaml]", repeat("[", "0,", 8_000_000, "]")), want: "punctuation marks"},
		"aliases":             {files: with("resources: [b.yaml]", bomb), want: values},
		"patch-aliases":       {files: with("resources: [a.yaml]\npatches: [{path: b.yaml, target: {name: a}}]", bomb), want: values},
		"inline-aliases":      {files: with("resources: [a.yaml]\npatches: [{patch: '"+patch+"'}]", bomb), want: values},
		"transformer-aliases": {files: with("resources: [a.yaml]\ntransformers: [t.yaml]", bomb), want: values},
		"objects":             {files: with("resources: [b.yaml]", repeat("", account+"a\n---\n", 10_001, "")), want: "limit of 10000 objects"},
		"dense":               {files: with("resources: [b.yaml]", repeat("{", "a,", 999_000, "}")), want: values, slow: true},
		"values":              {files: many(3, object(repeat("[", "0,", 490_000, "]"))), want: values, slow: true},
		"text":                {files: many(5, object(repeat("", "x", 15<<20, ""))), want: "limit of 64 MiB", slow: true},
		"bases": {want: "limit of 1000 kustomizations", slow: true, files: func() map[string]string {
			files := map[string]string{"kustomization.yaml": "resources: [./0]", "40/kustomization.yaml": "resources: []"}
			for i := range 40 {
				files[fmt.Sprint(i, "/kustomization.yaml")] = fmt.Sprintf("resources: [../%[1]d, ../%[1]d]", i+1)
			}
			return files
		}},
	}
}

func (e excess) check(t testing.TB, src manifest.Source) {
	_, err := src.Render(t.Context(), manifest.Input{})
	require.ErrorIs(t, err, manifest.ErrInvalid)
	require.ErrorContains(t, err, e.want)
}

func TestInputPastALimitIsRefused(t *testing.T) {
	for name, e := range excesses() {
		if !e.slow {
			t.Run(name, func(t *testing.T) { e.check(t, inMemory(e.files())) })
		}
	}
}

// BenchmarkRefusal reads input past each limit. For the peak of memory, run one case a process.
func BenchmarkRefusal(b *testing.B) {
	for name, e := range excesses() {
		b.Run(name, func(b *testing.B) {
			src := inMemory(e.files())
			for b.Loop() {
				e.check(b, src)
			}
		})
	}
}
