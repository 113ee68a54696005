package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/davit/davit/examples/internal/demo"
)

func TestReleaseComesBack(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.Run(t.Context(), log.New(&out, "", 0), "", tour), &out)
	require.Regexp(t, `(?s)pods are simulated.*created Deployment/backup-\w+/web.*revision 3 has the objects of revision 1`, out.String())
}
