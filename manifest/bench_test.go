package manifest_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

// BenchmarkScale loads kube-prometheus once, and ten times over as one release.
func BenchmarkScale(b *testing.B) {
	for _, copies := range []int{1, 10} {
		b.Run(fmt.Sprint(copies, "x"), func(b *testing.B) {
			files := manifest.Path(slices.Repeat([]string{kubePrometheus(b)}, copies)...)
			src := manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
				bundle, err := files.Render(ctx, in)
				require.NoError(b, err)
				for i, obj := range bundle.Objects() {
					obj.SetName(fmt.Sprint(obj.GetName(), "-", i))
				}
				return bundle, nil
			})
			b.ReportAllocs()
			for b.Loop() {
				render(b, src)
			}
		})
	}
}

// run is text that is repeated.
type run struct {
	text  string
	times int
}

// writeRuns writes a file without holding it in memory, which would count towards the process's peak.
func writeRuns(b *testing.B, runs []run) string {
	f, err := os.Create(filepath.Join(b.TempDir(), "input.yaml"))
	require.NoError(b, err)
	w := bufio.NewWriter(f)
	for _, r := range runs {
		for range r.times {
			_, _ = w.WriteString(r.text)
		}
	}
	require.NoError(b, w.Flush())
	require.NoError(b, f.Close())
	return f.Name()
}

// BenchmarkRefusal reads the costliest input known past each limit. For the peak of memory, run one case a process.
func BenchmarkRefusal(b *testing.B) {
	kilo, head := strings.Repeat("x", 1024), run{widget, 1}
	// dense is for a document just within the limit on punctuation, and last takes a release past the limit on text.
	dense := func(item string, n int) string { return widget + "a: [" + strings.Repeat(item, n) + "]\n---\n" }
	last := run{"---\n" + widget + "a: &a " + strings.Repeat(kilo, 1024) + "\nb: [" + strings.Repeat("*a,", 200) + "]\n", 1}
	// large returns n documents of 31 MiB.
	large := func(n int, before, text, after string) []run {
		return slices.Repeat([]run{{before, 1}, {text, 31 << 20 / len(text)}, {after, 1}}, n)
	}
	start := "---\n" + widget + "a: "
	var keys strings.Builder
	for i := range 200_000 {
		fmt.Fprintf(&keys, "k%d: 0,", i)
	}
	utf16 := func(text string) string { return inUTF16(text, binary.LittleEndian)[2:] }
	for name, runs := range map[string][]run{
		"file":           {{kilo, 129 << 10}},
		"document":       {head, {"a: ", 1}, {kilo, 126 << 10}, last},
		"text":           append(large(4, start, kilo, "\n"), last),
		"text-CRLF":      append(large(4, start, kilo, "\r\n"), last),
		"text-UTF16":     append([]run{{"\xff\xfe", 1}}, large(4, utf16(start), utf16(strings.Repeat("語", 512)), utf16("\n"))...),
		"text-JSON":      append(large(4, `{"a":"`, kilo, "\"}\n"), last),
		"objects":        {{widget + "a: " + strings.Repeat(kilo, 2) + "\n---\n", 50_001}},
		"documents":      {{"#\n---\n", 20_000_000}},
		"values":         {{dense("0,", 490_000), 130}},
		"values-maps":    {{dense("{a},", 245_000), 130}},
		"values-text":    {{dense(kilo[:24]+",", 490_000), 10}, {dense("{a,b,c,d,e,f,g,h,i},", 49_000), 2}},
		"maps-then-text": slices.Concat([]run{{dense("{a},", 245_000), 1}}, large(3, start, kilo, "\n---\n"), []run{{dense("{a},", 245_000), 2}}),
		"text-then-maps": append(large(4, start, kilo, "\n---\n"), run{dense("{a},", 245_000), 3}),
		"values-few":     {{dense("{a},", 245_000), 3}},
		"punctuation":    {head, {"a: [", 1}, {"0,", 30_000_000}, {"]", 1}},
		"aliases":        {head, {laughs(), 1}},
		"merges":         {head, {"a: ", 1}, {"{<<: ", 190}, {"{" + keys.String() + "}", 1}, {"}", 190}},
		"nesting":        {head, {"a: ", 1}, {"[", 400_000}},
	} {
		b.Run(name, func(b *testing.B) {
			src := manifest.Path(writeRuns(b, runs))
			for b.Loop() {
				require.ErrorContains(b, refusal(b, src), "over the limit")
			}
		})
	}
}
