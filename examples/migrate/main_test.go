package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/examples/internal/demo"
)

func TestStacksMove(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), log.New(&out, "", 0), "", tour), &out)
	require.Contains(t, out.String(), "pods are simulated")
	require.Contains(t, out.String(), "3 Stacks moved, 3 Deployments relinked")
	require.Equal(t, 3, strings.Count(out.String(), "generation 1, owned by a Stack of "+newGroup))
}
