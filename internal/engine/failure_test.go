package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/record"
)

func TestOnlyWhatFailedInstallsMadeIsCleanedUp(t *testing.T) {
	for history, want := range map[string]int{
		"1 install failed":                                                1,
		"1 install interrupted, 2 install failed":                         2,
		"1 install superseded, 2 uninstall uninstalled, 3 install failed": 1,
		"1 install deployed, 2 uninstall failed, 3 install failed":        0,
		"1 repair interrupted, 2 install failed":                          0,
		"1 install failed, 2 restore interrupted, 3 install failed":       0,
		"7 install failed, 8 install failed":                              0,
	} {
		var state record.Release
		for text := range strings.SplitSeq(history, ", ") {
			var rev record.Revision
			_, err := fmt.Sscan(text, &rev.Number, &rev.Operation, &rev.Status)
			require.NoError(t, err)
			state.Revisions = append(state.Revisions, rev)
		}
		assert.Equal(t, want, onlyAttempts(state), history)
	}
}
