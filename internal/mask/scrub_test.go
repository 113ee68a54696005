package mask

import (
	"encoding/base64"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func scrubberOf(values ...string) *Scrubber {
	var m Masker
	for _, v := range values {
		m.Learn(func() map[string]any {
			return map[string]any{"data": map[string]any{"key": base64.StdEncoding.EncodeToString([]byte(v))}}
		})
	}
	return m.Scrubber()
}

func TestScrubber(t *testing.T) {
	s := scrubberOf("correct horse&staple", "pin", "ab\ncd\nef", "postgres://app:in-a-url@db/shop", "",
		`{"auths":{"registry.test":{"auth":"Ym90OnB1bGwtdG9rZW4="}}}`)
	for text, want := range map[string]string{
		"is correct horse&staple.":           "is ***.",
		"is correct\n  horse&st\r\naple.":    "is ***\n  ***\n***.",
		"correct \x1b[1mhorse\x1b[0m&staple": "***",
		`"correct horse\u0026staple"`:        `"***"`,
		"?p=correct+horse%26staple&":         "?p=***&",
		"Y29ycmVjdCBob3\nJzZSZzdGFwbGUK":     "***\n***",
		"pin=pin spinning cGluCg==":          "***=*** spinning ***",
		"x\nab\ncd\nef\n":                    "x\n***\n***\n***\n",
		"wrong password in-a-url":            "wrong password ***",
		"login pull-token":                   "login ***",
		"horse&staple, and correct horse":    "horse&staple, and correct horse",
	} {
		assert.Equal(t, want, s.Text(text))
	}
	assert.Equal(t, "***, and ***", s.Excerpt("horse&staple, and correct horse"))
	assert.Equal(t, "***", s.Excerpt("rect horse"))
}

func TestStreamHoldsBackOnlyWhatMayBeAValue(t *testing.T) {
	log := scrubberOf("correct horse").Stream()
	assert.Equal(t, []string{"plain"}, log.Add("plain"))
	assert.Empty(t, log.Add("it is correct"))
	assert.Equal(t, []string{"it is correct", "indeed"}, log.Add("indeed"))
	assert.Empty(t, log.Add("cut: correct ho"))
	assert.Equal(t, []string{"cut: ***"}, log.End())
}

func TestStreamHidesAValueHoweverItIsSplit(t *testing.T) {
	const value = "ABCDEFGH IJKLMNOP"
	s, random := scrubberOf(value), rand.New(rand.NewPCG(1, 2))
	for range 500 {
		log, shown := s.Stream(), []string{}
		for rest := "before " + value + " between " + value + " after"; rest != ""; {
			n := min(len(rest), random.IntN(12))
			shown, rest = append(shown, log.Add(rest[:n])...), rest[n:]
		}
		text := strings.NewReplacer("*", "", " ", "").Replace(strings.Join(append(shown, log.End()...), ""))
		require.Regexp(t, "^beforeA?B?betweenA?B?after$", text)
	}
}
