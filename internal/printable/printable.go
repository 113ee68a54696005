// Package printable makes text from the cluster safe for a terminal.
package printable

import (
	"regexp"
	"strings"
	"unicode"
)

// Line makes one line of text from the cluster, without escape sequences and control characters.
func Line(s string) string {
	if strings.Contains(s, "\x1b") {
		s = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\))`).ReplaceAllString(s, "")
	}
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, s)
}
