// Package mask keeps the values of a run's Secrets out of everything that the run reports.
package mask

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/pkg/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/wait"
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

// Error hides known values in what the server and the pods said within err, in place, so that the errors
// which a caller can unwrap are clean too. davit's own words, such as the names of objects, stay readable.
func (m *Masker) Error(err error) error {
	switch e := err.(type) { //nolint:errorlint // a walk over the whole tree
	case *apierrors.StatusError:
		m.set(&e.ErrStatus.Message)
		if e.ErrStatus.Details != nil {
			for i := range e.ErrStatus.Details.Causes {
				m.set(&e.ErrStatus.Details.Causes[i].Message)
			}
		}
	case *wait.Error:
		for i := range e.Statuses {
			m.status(&e.Statuses[i])
		}
		_ = m.Error(e.Err)
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			_ = m.Error(inner)
		}
	case interface{ Unwrap() error }:
		_ = m.Error(errors.Unwrap(err))
	}
	return err
}

func (m *Masker) status(s *wait.Status) {
	m.set(&s.Message)
	for i := range s.Causes {
		c := &s.Causes[i]
		m.set(&c.Message)
		for _, lines := range [][]string{c.Events, c.Log} {
			for j := range lines {
				m.set(&lines[j])
			}
		}
	}
}

// set writes only on a change, so that masking an error again does not race with those who read it.
func (m *Masker) set(s *string) {
	if masked := m.Text(*s); masked != *s {
		*s = masked
	}
}
