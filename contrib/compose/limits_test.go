package compose_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/manifest"
)

// numbered returns n lines of a format in which %[1]d is the line's number and %[2]d the one before.
func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format+"%.0[3]s\n", i+1, i, "")
	}
	return b.String()
}

type excess struct {
	files files
	want  string
}

func excesses() map[string]excess {
	const values, text = "limit of 100000 keys and values", "limit of 32 MiB"
	laughs := app + "x-0: &l0 [a]\n" + numbered(40, "x-%[1]d: &l%[1]d [*l%[2]d, *l%[2]d]")
	doubling, large := "V0=x\n"+numbered(60, "V%[1]d=$V%[2]d$V%[2]d"), "V="+strings.Repeat("x", 1_000_000)
	includes := files{"compose.yaml": "include: [0.yaml]", "40.yaml": app}
	for i := range 40 {
		includes[fmt.Sprint(i, ".yaml")] = fmt.Sprintf("include: [%[1]d.yaml, %[1]d.yaml]", i+1)
	}
	return map[string]excess{
		"file":             {files{"compose.yaml": app + strings.Repeat("#", 1<<20)}, "limit of 1 MiB"},
		"included-file":    {files{"compose.yaml": "include: [a.yaml]", "a.yaml": app + strings.Repeat("#", 1<<20)}, "a.yaml: the file is over the limit"},
		"values":           {files{"compose.yaml": app + "x-a: {" + strings.Repeat("a,", 500_000) + "}"}, values},
		"aliases":          {files{"compose.yaml": laughs}, values},
		"included-aliases": {files{"compose.yaml": "include: [sub/a.yaml]", "sub/a.yaml": laughs}, values},
		"extended-aliases": {files{"compose.yaml": app + "    extends: {file: a.yaml, service: app}", "a.yaml": laughs}, values},
		"aliased-text":     {files{"compose.yaml": app + "x-a: &a " + large + "\nx-b: [" + strings.Repeat("*a,", 9000) + "]"}, text},
		"nesting":          {files{"compose.yaml": app + "x-a: &a [*a]"}, "limit of 200 levels"},
		"includes":         {includes, "over the limit"},
		"extends":          {files{"compose.yaml": app + "    command: [" + strings.Repeat("a,", 30_000) + "]\n" + numbered(900, "  s%[1]d: {extends: app}")}, values},
		"services":         {files{"compose.yaml": app + numbered(1000, "  s%[1]d: {image: a}")}, "limit of 1000 services"},
		"ports":            {files{"compose.yaml": "services:\n" + numbered(900, "  s%[1]d: {image: a, ports: ['1-65535:1-65535']}")}, "each port counts"},
		"dependencies": {files{"compose.yaml": "services:\n  a0: &a {image: a}\n  b0: *a\n" +
			numbered(60, "  a%[1]d: &a%[1]d {image: a, depends_on: [a%[2]d, b%[2]d]}\n  b%[1]d: *a%[1]d")}, "chains of dependencies"},
		"variables":          {files{"compose.yaml": app, ".env": doubling}, text},
		"included-variables": {files{"compose.yaml": "include: [sub/a.yaml]", "sub/a.yaml": app, "sub/.env": doubling}, text},
		"references":         {files{"compose.yaml": app, ".env": "A=" + strings.Repeat("${B:-c}", 140_000)}, text},
		"passed-variables":   {files{"compose.yaml": "services:\n" + numbered(900, "  s%[1]d: {image: a, environment: [V]}"), ".env": large}, text},
		"env-files":          {files{"compose.yaml": "services:\n" + numbered(40, "  s%[1]d: {image: a, env_file: .env}"), ".env": numbered(30_000, "V%[1]d=")}, values},
		"binds":              {files{"compose.yaml": "services:\n" + numbered(40, "  s%[1]d: {image: a, volumes: ['./large:/a']}"), "large": large}, text},
	}
}

func (e excess) check(t testing.TB, dir string) {
	_, err := compose.Path(dir).Render(t.Context(), manifest.Input{})
	require.ErrorIs(t, err, manifest.ErrInvalid)
	require.ErrorContains(t, err, e.want)
}

func TestInputPastALimitIsRefused(t *testing.T) {
	for name, e := range excesses() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e.check(t, e.files.write(t))
		})
	}
}

// BenchmarkRefusal reads input past each limit. For the peak of memory, run one case a process.
func BenchmarkRefusal(b *testing.B) {
	for name, e := range excesses() {
		b.Run(name, func(b *testing.B) {
			dir := e.files.write(b)
			for b.Loop() {
				e.check(b, dir)
			}
		})
	}
}
