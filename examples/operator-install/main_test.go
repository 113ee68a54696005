package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTour(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), log.New(&out, "", 0), ""), &out)
	require.Contains(t, out.String(), "pods are simulated")
	require.Regexp(t, `(?s)failed: .*db: the override size is missing.*\n   installed: .*\n   uninstalled: `, out.String())
	t.Log(&out)
}
