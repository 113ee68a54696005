package helm

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/chart/common/util"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
)

// It is not parallel, because it silences the process's log, which Helm's functions write to.
func TestResolverAgreesWithHelm(t *testing.T) {
	log.SetOutput(io.Discard)
	defer log.SetOutput(os.Stderr)
	const rounds = 1200
	compared := 0
	for seed := range uint64(rounds) {
		draw := func() (*chart.Chart, table) {
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			return g.chart("root", 2), g.values(2)
		}
		theirs, given := draw()
		var want table
		wantErr := chartutil.ProcessDependencies(theirs, given)
		if wantErr == nil {
			want, wantErr = util.CoalesceValues(theirs, given)
		}

		published, given := draw()
		ours, got, err := new(resolver).resolve(published, given)
		require.Equal(t, wantErr == nil, err == nil, "seed %d: %v, %v", seed, wantErr, err)
		if err != nil {
			continue
		}
		compared++
		require.Equal(t, chartPaths(theirs), chartPaths(ours), "seed %d", seed)
		require.Equal(t, want, got, "seed %d", seed)
		untouched, sameGiven := draw()
		require.Equal(t, sameGiven, given, "seed %d", seed)
		require.Equal(t, untouched, published, "seed %d", seed)
	}
	require.Greater(t, compared, rounds/2)
}

func chartPaths(c *chart.Chart) []string {
	paths := []string{c.ChartFullPath()}
	for _, sub := range c.Dependencies() {
		paths = append(paths, chartPaths(sub)...)
	}
	return paths
}

// generator draws from few names, so that values, conditions and imports often meet.
type generator struct{ *rand.Rand }

func oneOf[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) data(depth int) table {
	t := table{}
	for range g.IntN(4) {
		key := oneOf(g, "a", "b", "on")
		if t[key] = oneOf[any](g, nil, true, false, "text", 1.0, []any{"item"}); depth > 0 && g.IntN(2) == 0 {
			t[key] = g.data(depth - 1)
		}
	}
	return t
}

func (g generator) values(depth int) table {
	t := g.data(2)
	for _, key := range []string{"global", "tags", "exports"} {
		if g.IntN(2) == 0 {
			t[key] = g.data(2)
		}
	}
	for _, key := range []string{"sub0", "sub1", "alias0"} {
		if depth > 0 && g.IntN(2) == 0 {
			t[key] = g.values(depth - 1)
		}
	}
	if g.IntN(200) == 0 {
		t[oneOf(g, "global", "sub0")] = "text"
	}
	return t
}

func (g generator) chart(name string, depth int) *chart.Chart {
	c := &chart.Chart{Metadata: &chart.Metadata{APIVersion: "v2", Name: name, Version: "1.0.0"}, Values: g.values(depth)}
	for i := range g.IntN(3) * min(depth, 1) {
		sub := g.chart(fmt.Sprint("sub", i), depth-1)
		c.AddDependency(sub)
		if g.IntN(5) == 0 {
			continue
		}
		c.Metadata.Dependencies = append(c.Metadata.Dependencies, &chart.Dependency{
			Name:      sub.Name(),
			Version:   oneOf(g, "1.0.0", "^1", "*", "2.0.0", ""),
			Alias:     oneOf(g, "", "", fmt.Sprint("alias", i)),
			Condition: oneOf(g, "", "on", sub.Name()+".on", "a.on,global.on"),
			Tags:      oneOf(g, nil, []string{"a"}, []string{"a", "b"}),
			ImportValues: oneOf(g, nil, []any{"a"}, []any{table{"child": "a", "parent": "b.a"}},
				[]any{"b", table{"child": "b", "parent": "."}}),
		})
	}
	return c
}
