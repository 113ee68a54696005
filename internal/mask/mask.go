// Package mask keeps the values of a run's Secrets out of everything that the run reports.
package mask

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	// Hidden stands for a secret value.
	Hidden = "***"
	// Shorter values are masked only where they are quoted: "1" or "on" would match in any text.
	shortest = 4
	// Lines of a longer value are masked on their own from this length, since logs and diffs split lines.
	shortestLine = 8
)

// Masker learns secret values and hides them. The zero value is ready, and safe for concurrent use.
type Masker struct {
	mu sync.Mutex
	// loaders are called on first use: most runs report nothing that needs masking.
	loaders []func() map[string]any
	// forms are the spellings of the values, by their first bytes, so that a text costs the same however many there are.
	forms map[string][]string
}

// indexed is the length of the shortest form: one character in quotes.
const indexed = 3

// Learn registers a Secret, which load returns when its values are first needed.
func (m *Masker) Learn(load func() map[string]any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loaders = append(m.loaders, load)
}

func (m *Masker) load() {
	for _, load := range m.loaders {
		data, _ := load()["data"].(map[string]any)
		for _, v := range data {
			if encoded, ok := v.(string); ok {
				m.add(encoded)
			}
		}
	}
	m.loaders = nil
}

func (m *Masker) add(encoded string) {
	m.addForm(encoded)
	raw, _ := base64.StdEncoding.DecodeString(encoded) // what does not decode is known by its encoded form
	plain := strings.TrimSpace(string(raw))
	if len(plain) < shortest {
		m.addForm(strconv.Quote(plain))
		return
	}
	m.addForm(plain)
	const longestEcho = 64 << 10
	if len(plain) > longestEcho && !utf8.ValidString(plain) {
		return
	}
	quoted := strconv.Quote(plain)
	m.addForm(quoted[1 : len(quoted)-1])
	for line := range strings.Lines(plain) {
		if line = strings.TrimSpace(line); len(line) >= shortestLine {
			m.addForm(line)
		}
	}
}

func (m *Masker) addForm(form string) {
	if len(form) < indexed {
		return
	}
	if m.forms == nil {
		m.forms = map[string][]string{}
	}
	alike := m.forms[form[:indexed]]
	if i, known := slices.BinarySearch(alike, form); !known {
		m.forms[form[:indexed]] = slices.Insert(alike, i, form)
	}
}

// Value returns a copy of a decoded value with every known value hidden. It goes before an encoding, which could fold
// or escape a value.
func (m *Masker) Value(value any) any {
	switch v := value.(type) {
	case string:
		return m.Text(v)
	case []any:
		return mapped(v, m.Value)
	case map[string]any:
		out := make(map[string]any, len(v))
		for key := range v {
			out[key] = m.Value(v[key])
		}
		return out
	}
	return value
}

func mapped[T any](all []T, f func(T) T) []T {
	out := slices.Clone(all)
	for i := range out {
		out[i] = f(out[i])
	}
	return out
}

// Text returns s with every known value hidden.
func (m *Masker) Text(s string) string {
	if len(s) < indexed {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.load()
	var out strings.Builder
	shown := 0 // s is dealt with up to here
	for i := 0; i+indexed <= len(s); i++ {
		for _, form := range m.forms[s[i:i+indexed]] {
			if i+len(form) <= shown || !strings.HasPrefix(s[i:], form) {
				continue
			}
			if i >= shown { // otherwise it overlaps the value before, and one mark stands for both
				out.WriteString(s[shown:i] + Hidden)
			}
			shown = i + len(form)
		}
	}
	return out.String() + s[shown:]
}
