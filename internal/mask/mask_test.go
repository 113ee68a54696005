package mask

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryFormOfAValueIsHidden(t *testing.T) {
	const key = "first line here\nsecond \"line\" here\n"
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	var m Masker
	m.Learn(func() map[string]any {
		return map[string]any{"data": map[string]any{"key": encode(key), "pin": encode("12"), "empty": "", "a": encode("pass"), "b": encode("password")}}
	})
	for text, want := range map[string]string{
		key: "***\n", encode(key): "***", fmt.Sprintf("%q", key): `"***\n"`, "log: first line here": "log: ***",
		"password": "***", `pin "12" on port 8012`: "pin *** on port 8012", "nothing secret": "nothing secret",
	} {
		assert.Equal(t, want, m.Text(text))
	}
}
