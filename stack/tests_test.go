package stack_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/stack"
)

func TestEachReleaseRunsItsTests(t *testing.T) {
	w := begin(t)
	version := func(v int, image string) stack.Stack {
		const check = "{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {helm.sh/hook: test}}, spec: {restartPolicy: Never, containers: [{name: c, image: %s}]}}"
		return of(w.release("db", cm("a", v), fmt.Sprintf(check, "db", testcluster.ImageReady)), w.release("web db", cm("b", v), fmt.Sprintf(check, "web", image)))
	}
	for _, changed := range []bool{true, false} {
		res := w.must(w.apply(version(1, testcluster.ImageReady), davit.WithTest(true)))
		assert.Equal(t, changed, res.Changed)
		for _, r := range res.Releases {
			require.Len(t, r.Result.Tests, 1)
			assert.Equal(t, release.TestPassed, r.Result.Tests[0].Outcome)
		}
	}
	w.rests(version(1, testcluster.ImageReady))
	require.ErrorIs(t, w.fails(w.apply(version(2, testcluster.ImageFail), davit.WithTest(true), davit.WithAtomic(true))), release.ErrTestFailed)
	assert.Equal(t, []string{"a=1@db", "b=1@web"}, w.configs())
}
