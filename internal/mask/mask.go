// Package mask keeps the values of a run's Secrets, and those that are marked as secret, out of everything that the run reports.
package mask

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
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
	// From this length a value is found within the base64 of a longer text.
	shortestEncoded = 6
	// A longer value is known in fewer spellings.
	longestEcho = 64 << 10
)

// Masker learns secret values and hides them. The zero value is ready, and safe for concurrent use.
type Masker struct {
	mu sync.Mutex
	// loaders are called on first use: most runs report nothing that needs masking.
	loaders []func() map[string]any
	// marked is the part of all that is for marked values, and whole has those as they are.
	all, marked forms
	whole       map[string]bool
}

// forms are the spellings of values, by their first bytes, so that a text costs the same however many there are.
type forms map[string][]string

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
				m.all.add(encoded)
				for _, part := range credentials(encoded) {
					m.all.add(base64.StdEncoding.EncodeToString([]byte(part)))
				}
			}
		}
	}
	m.loaders = nil
}

func (f *forms) add(encoded string) {
	f.addForm(encoded)
	raw, _ := base64.StdEncoding.DecodeString(encoded) // what does not decode is known by its encoded form
	plain := strings.TrimSpace(string(raw))
	if plain != "" && len(plain) <= longestEcho { // as a shell encodes it
		f.addForm(base64.StdEncoding.EncodeToString([]byte(plain)))
		f.addForm(base64.StdEncoding.EncodeToString([]byte(plain + "\n")))
	}
	if len(plain) < shortest {
		f.addForm(strconv.Quote(plain))
		return
	}
	f.addForm(plain)
	if len(plain) > longestEcho && !utf8.ValidString(plain) {
		return
	}
	// Within longer base64, as of "user:password", it starts at any of three bytes and shares its outer characters.
	for lead := 0; lead < 3 && len(plain) >= shortestEncoded && len(plain) <= longestEcho; lead++ {
		within := base64.StdEncoding.EncodeToString(append(make([]byte, lead), plain...))
		within = within[(lead*4+2)/3 : (lead+len(plain))*4/3]
		f.addForm(within)
		f.addForm(strings.NewReplacer("+", "-", "/", "_").Replace(within))
	}
	if len(plain) <= longestEcho {
		escaped, _ := json.Marshal(plain) // a string does not fail
		f.addForm(string(escaped[1 : len(escaped)-1]))
		f.addForm(url.QueryEscape(plain))
	}
	quoted := strconv.Quote(plain)
	f.addForm(quoted[1 : len(quoted)-1])
	for line := range strings.Lines(plain) {
		if line = strings.TrimSpace(line); len(line) >= shortestLine {
			f.addForm(line)
		}
	}
}

func (f *forms) addForm(form string) {
	if len(form) < indexed {
		return
	}
	if *f == nil {
		*f = forms{}
	}
	alike := (*f)[form[:indexed]]
	if i, known := slices.BinarySearch(alike, form); !known {
		(*f)[form[:indexed]] = slices.Insert(alike, i, form)
	}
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
	return m.all.hide(s)
}

func (f *forms) hide(s string) string {
	if len(*f) == 0 {
		return s
	}
	var out strings.Builder
	shown := 0 // s is dealt with up to here
	for i := 0; i+indexed <= len(s); i++ {
		for _, form := range (*f)[s[i:i+indexed]] {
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
