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
	require.Contains(t, out.String(), "deleted pod web-0, which was stuck")
	require.Contains(t, out.String(), "back at nginx:1.28-alpine")
	require.Contains(t, out.String(), `image is "nginx:1.28-alpine", and the manifest says "Nginx:1.29-alpine"`)
	t.Log(&out)
}
