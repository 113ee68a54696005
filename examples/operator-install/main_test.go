package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/examples/internal/demo"
)

func TestTour(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), log.New(&out, "", 0), "", tour), &out)
	require.Contains(t, out.String(), "pods are simulated")
	require.Regexp(t, `(?s)failed: .*db: the override size is missing.*\n   installed: .*\n   uninstalled: `, out.String())
	t.Log(&out)
}
