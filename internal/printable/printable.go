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
		case obeyed(r):
			return -1
		}
		return r
	}, s)
}

// Blank puts a space for each control character but the tab. Unlike Line it drops nothing, so a diff shows the change.
func Blank(s string) string {
	return strings.Map(func(r rune) rune {
		if obeyed(r) && r != '\t' {
			return ' '
		}
		return r
	}, s)
}

// obeyed reports whether a manifest or a pod could forge a line with r, or drive the terminal.
func obeyed(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
