package mask

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/davit/davit/internal/printable"
)

// Scrubber hides values in text that others have wrapped, indented, coloured or cut, as a pod's log. It compares
// without white space and control characters, and its results have none of the latter. It is safe for concurrent use.
type Scrubber struct {
	forms forms
	// short values are hidden where they are a word of their own.
	short []string
}

// Scrubber returns one for the values that are known now.
func (m *Masker) Scrubber() *Scrubber {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.load()
	s := &Scrubber{}
	for _, alike := range m.all {
		for _, form := range alike {
			s.forms.addForm(strings.ReplaceAll(cleaned(form), " ", ""))
			if word, err := strconv.Unquote(form); err == nil && word != "" && len(word) < shortest {
				s.short = append(s.short, word)
			}
		}
	}
	return s
}

func cleaned(text string) string { return printable.Line(strings.ToValidUTF8(text, "")) }

// Text returns a whole text with the values hidden.
func (s *Scrubber) Text(text string) string { return s.scrub(text, false) }

// Excerpt is Text for a text that may begin or end in the middle of a value.
func (s *Scrubber) Excerpt(text string) string { return s.scrub(text, true) }

func (s *Scrubber) scrub(text string, cut bool) string {
	l := s.Stream()
	for line := range strings.SplitSeq(text, "\n") {
		l.append(line)
	}
	if cut {
		l.hideStart()
	}
	for l.scan() {
		if cut {
			l.hideEnd()
		}
		l.scanned++
	}
	return strings.Join(l.release(len(l.joined)), "\n")
}

// Stream hides values in a log as its lines come.
type Stream struct {
	*Scrubber
	// held are the lines that have not been returned yet.
	held []string
	// joined is the end of the log without white space, and hidden marks its bytes. The held lines begin at start, and
	// every value that begins before scanned is marked.
	joined         []byte
	hidden         []bool
	start, scanned int
}

// Stream begins a log.
func (s *Scrubber) Stream() *Stream { return &Stream{Scrubber: s} }

// Add takes a line, or a piece of a long one, and returns the lines that can be shown now. One that ends with the
// beginning of a value is held back until it is known how the log goes on.
func (l *Stream) Add(line string) []string {
	if l.append(line); l.scan() {
		return l.release(l.scanned)
	}
	return l.release(len(l.joined))
}

// End returns the lines that were held back. The log may have been cut short, so the beginning of a value is hidden.
func (l *Stream) End() []string {
	for ; l.scan(); l.scanned++ {
		l.hideEnd()
	}
	return l.release(len(l.joined))
}

func (l *Stream) append(line string) {
	line = cleaned(line)
	l.held, l.joined = append(l.held, line), append(l.joined, strings.ReplaceAll(line, " ", "")...)
	l.hidden = append(l.hidden, make([]bool, len(l.joined)-len(l.hidden))...)
}

func (l *Stream) hide(from, to int) {
	for i := from; i < to; i++ {
		l.hidden[i] = true
	}
}

// scan marks the values, and reports whether it has stopped at one that the text is too short for.
func (l *Stream) scan() (open bool) {
	for ; l.scanned+indexed <= len(l.joined); l.scanned++ {
		rest := l.joined[l.scanned:]
		for _, form := range l.forms[string(rest[:indexed])] {
			switch n := min(len(form), len(rest)); {
			case string(rest[:n]) != form[:n]:
			case n == len(form):
				l.hide(l.scanned, l.scanned+n)
			default:
				open = true
			}
		}
		if open {
			return true
		}
	}
	return false
}

// hideEnd marks the value at which scan has stopped, unless so little of it is there that any text might end so.
func (l *Stream) hideEnd() {
	if len(l.joined)-l.scanned >= shortest {
		l.hide(l.scanned, len(l.joined))
	}
}

// hideStart marks the rest of a value in which the text begins.
func (l *Stream) hideStart() {
	if len(l.joined) < shortest {
		return
	}
	text := string(l.joined)
	for _, alike := range l.forms {
		for _, form := range alike {
			for i := strings.Index(form, text[:shortest]); i >= 0; i = strings.Index(form, text[:shortest]) {
				if n := min(len(form)-i, len(text)); text[:n] == form[i:i+n] {
					l.hide(0, n)
					break
				}
				form = form[i+1:]
			}
		}
	}
}

// release returns the held lines that end before that place in joined.
func (l *Stream) release(limit int) (lines []string) {
	for len(l.held) > 0 {
		end := l.start + len(l.held[0]) - strings.Count(l.held[0], " ")
		if end > limit {
			break
		}
		lines = append(lines, l.hideWords(covered(l.held[0], l.hidden[l.start:end])))
		l.held, l.start = l.held[1:], end
	}
	done := min(l.start, l.scanned)
	l.joined, l.hidden, l.start, l.scanned = l.joined[done:], l.hidden[done:], l.start-done, l.scanned-done
	return lines
}

// covered returns a line with a mark for each run of hidden bytes. hidden has no place for the spaces.
func covered(line string, hidden []bool) string {
	if !slices.Contains(hidden, true) {
		return line
	}
	var out strings.Builder
	at := 0
	for i := range len(line) {
		within := at > 0 && at < len(hidden) && hidden[at-1] && hidden[at]
		switch {
		case within:
		case line[i] != ' ' && hidden[at]:
			out.WriteString(Hidden)
		default:
			out.WriteByte(line[i])
		}
		if line[i] != ' ' {
			at++
		}
	}
	return strings.ToValidUTF8(out.String(), "")
}

func (s *Scrubber) hideWords(line string) string {
	inWord := func(c byte) bool { return unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c)) }
	for _, word := range s.short {
		var out strings.Builder
		shown := 0
		for i := 0; i+len(word) <= len(line); i++ {
			end := i + len(word)
			if i >= shown && line[i:end] == word && (i == 0 || !inWord(line[i-1])) && (end == len(line) || !inWord(line[end])) {
				out.WriteString(line[shown:i] + Hidden)
				shown = end
			}
		}
		line = out.String() + line[shown:]
	}
	return line
}
