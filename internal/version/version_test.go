package version

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckStep(t *testing.T) {
	for _, c := range []struct{ from, to, required, refusal string }{
		{"1.9.0", "1.10.0", "", ""},
		{"1.10.0", "v1.9.0", "", "is lower"},
		{"1.0.0", "1.0.0-rc.1", "", "is lower"},
		{"1.0.0-rc.2", "1.0.0-rc.10", "", ""},
		{"1.0.0+b", "1.0.0+a", "", ""},
		{"1.2", "1.2.0", "", ""},
		{"main", "main", "", ""},
		{"1.0.0", "", "", "states no version"},
		{"", "1.0.0", "", "installed version cannot be compared"},
		{"1.0.0", "1.0.0.1", "", "source's version cannot be compared"},
		{"1.9.0", "2.0.0", "2.0.0", ""},
		{"1.9.0", "2.0.1", "2.0.0", "skip 2.0.0"},
		{"1.9.0", "2.0.1", "2.0", ""},
		{"1.9.0", "2.1.0", "2.0", "skip 2.0,"},
		{"1.9.0", "2.7.0", "v2", ""},
		{"2.0.0-rc.1", "2.1.0", "2.0", "skip 2.0,"},
		{"2.0.5", "3.0.0", "2.0", ""},
		{"1.0.0", "5.0.0", "4 2.1.0 3 0.9", "skip 2.1.0"},
	} {
		if err := CheckStep(c.from, c.to, true, strings.Fields(c.required)); c.refusal == "" {
			assert.NoError(t, err, c)
		} else {
			assert.ErrorContains(t, err, c.refusal, c)
		}
	}
	assert.NoError(t, CheckStep("3.0.0", "1.0.0", false, []string{"2"}), "a required version does not forbid going down")
}
