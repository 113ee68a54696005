package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleaseComesBack(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), log.New(&out, "", 0), ""), &out)
	require.Regexp(t, `(?s)pods are simulated.*created Deployment/backup-\w+/web.*revision 3 has the objects of revision 1`, out.String())
}
