package cli

import (
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// terminal returns w's descriptor if it is a terminal that takes escape sequences.
func terminal(w io.Writer) (fd int, ok bool) {
	f, ok := w.(interface{ Fd() uintptr })
	if !ok {
		return 0, false
	}
	fd = int(f.Fd())
	return fd, term.IsTerminal(fd) && os.Getenv("TERM") != "dumb"
}

type colour string

const (
	plain  colour = ""
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

// palette says whether a stream is coloured.
type palette bool

func paletteFor(w io.Writer) palette {
	_, ok := terminal(w)
	return palette(ok && os.Getenv("NO_COLOR") == "")
}

func (p palette) paint(c colour, text string) string {
	if !p || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// clean removes from text whatever a terminal would obey, except for line ends and tabs.
func clean(text string) string {
	if strings.ContainsRune(text, '\x1b') { // whole sequences, so that their parameters are not left as litter
		text = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)`).ReplaceAllLiteralString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if obeyed(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

func obeyed(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

// oneLine is clean for text that must not start a line or a column of its own.
func oneLine(text string) string { return strings.Join(strings.Fields(clean(text)), " ") }

// shorten returns at most limit characters of text.
func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:max(limit-1, 0)]) + "…"
	}
	return text
}
