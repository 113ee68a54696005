// Package terminal makes text safe to show, and colours it.
package terminal

import (
	"io"
	"os"
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Descriptor returns w's descriptor if it is a terminal that takes escape sequences.
func Descriptor(w io.Writer) (fd int, ok bool) {
	f, ok := w.(interface{ Fd() uintptr })
	if !ok {
		return 0, false
	}
	fd = int(f.Fd())
	return fd, term.IsTerminal(fd) && os.Getenv("TERM") != "dumb"
}

// Colour is the parameter of an escape sequence.
type Colour string

// The colours.
const (
	Plain  Colour = ""
	Faint  Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Cyan   Colour = "36"
)

// Palette says whether a stream is coloured.
type Palette bool

// PaletteFor returns the palette of a stream.
func PaletteFor(w io.Writer) Palette {
	_, ok := Descriptor(w)
	return Palette(ok && os.Getenv("NO_COLOR") == "")
}

// Paint returns text in a colour, if the stream has colours.
func (p Palette) Paint(c Colour, text string) string {
	if !p || c == Plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Clean removes from text whatever a terminal would obey, except for line ends and tabs.
func Clean(text string) string {
	if strings.ContainsRune(text, '\x1b') { // whole sequences, so that their parameters are not left as litter
		text = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(?:\a|\x1b\\)`).ReplaceAllLiteralString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if Obeyed(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// Obeyed reports whether a terminal would act on r.
func Obeyed(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

// OneLine is Clean for text that must not start a line or a column of its own.
func OneLine(text string) string { return strings.Join(strings.Fields(Clean(text)), " ") }

// Shorten returns at most limit characters of text.
func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:max(limit-1, 0)]) + "…"
	}
	return text
}
