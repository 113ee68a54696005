package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestInputWithoutValuesLosesNone(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.typing("").ok("upgrade", "web", chart, "--install", "-f", "-", "--set", "greeting=hi,db.password=kept,db.port=1")
	for _, text := range []string{"", "\n", "# nothing\n", "---\n", "null", "{}"} {
		assert.Contains(t, u.typing(text).ok("upgrade", "web", chart, "-f", "-").stderr, "<stdin> holds no values")
		u.ok("upgrade", "web", chart, "-f", u.file("values.yaml", text))
	}
	u.ok("upgrade", "web", chart, "-f", u.file("values.cue", "values: {}"))
	u.ok("upgrade", "web", chart, "--set", "")

	// Beside other values, it may be the one that was to hold the password.
	rest := u.file("rest.yaml", "greeting: hey\ndb: {port: 1}")
	for _, command := range []string{"upgrade", "plan"} {
		for _, hollow := range []string{"-", u.file("secrets.yaml", "")} {
			assert.NotContains(t, u.fails("would lose its value db.password", command, "web", chart, "-f", rest, "-f", hollow).stderr, "kept")
		}
	}
	assert.Equal(t, "1 deployed", u.history("web"))

	u.ok("upgrade", "web", chart, "-f", rest, "-f", "-", "--reuse-values")
	assert.Contains(t, u.ok("get", "values", "web").stdout, "kept")
	u.ok("upgrade", "web", chart, "-f", rest, "-f", u.file("placeholder.yaml", "# nothing for this site\n"))
	assert.NotContains(t, u.ok("get", "values", "web").stdout, "kept")
	u.ok("upgrade", "web", chart, "-f", "-", "--reset-values")
	assert.Equal(t, "hello", u.live("web", "greeting"))
}

func TestRepeatedValueIsAWarning(t *testing.T) {
	t.Parallel()
	u := offline(t)
	for _, source := range []string{chart, "testdata/module"} {
		out := u.ok("template", "web", source, "-f", u.file("v.yaml", "greeting: first\ngreeting: last"))
		assert.Contains(t, out.stdout, "greeting: last")
		assert.Contains(t, out.stderr, `v.yaml:2: the key "greeting" repeats line 1`)
	}
}

func TestCiphertextThatCannotBeDecryptedIsRefused(t *testing.T) {
	t.Parallel()
	const ciphertext = "ENC[AES256_GCM,data:c2VjcmV0,iv:aXY=,tag:dGFn,type:str]"
	const inYAML = "greeting: " + ciphertext + "\nsops:\n  mac: " + ciphertext
	u := offline(t).typing(inYAML)
	for _, args := range [][]string{
		{chart, "-f", u.file("v.json", `{"greeting": "`+ciphertext+`", "sops": {}}`)},
		{chart, "-f", u.file("v.cue", `values: greeting: "`+ciphertext+`"`)},
		{chart, "--set", `greeting=ENC[AES256_GCM\,data:c2VjcmV0]`},
		{"testdata/module", "-f", u.file("v.yaml", "values:\n  greeting: "+ciphertext)},
		{"-"},
	} {
		assert.NotContains(t, u.fails("SOPS", append([]string{"template", "web"}, args...)...).stderr, "c2VjcmV0")
	}
}
