package manifest_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/manifest"
)

func laughs() string {
	text := "l0: &l0 [a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("l%d: &l%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*l%d,", i-1), 9))
	}
	return text
}

func TestInputPastALimitIsRefused(t *testing.T) {
	wide := widget + "a: &a [" + strings.Repeat("{},", 1000) + "]\nb: [" + strings.Repeat("*a,", 100) + "]\n---\n"
	for name, c := range map[string]struct{ text, want string }{
		"nested aliases":    {widget + laughs(), "aliases expand to over the limit"},
		"aliased text":      {widget + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 200) + "]", "limit of 128 MiB"},
		"alias in itself":   {widget + "a: &a [*a]", "limit of 200 levels"},
		"merge of itself":   {widget + "a: &a {<<: *a}", "limit of 200 levels"},
		"nesting":           {widget + "a: " + strings.Repeat("[", 201) + strings.Repeat("]", 201), "limit of 200 levels"},
		"endless nesting":   {widget + "a: " + strings.Repeat("[", 20_000), "limit of 200 levels"},
		"nesting in JSON":   {strings.Repeat(`{"a":`, 300) + "1" + strings.Repeat("}", 300), "limit of 200 levels"},
		"one vast document": {widget + "a: [" + strings.Repeat("0,", 800_000) + "]", "punctuation marks"},
		"values":            {strings.Repeat(wide, 10), "limit of 5000000 values"},
		"objects":           {"apiVersion: a/v1\nkind: AList\nitems: [{metadata: {name: a}}" + strings.Repeat(",{metadata: {name: a}}", 50_000) + "]", "limit of 50000 objects"},
		"documents":         {strings.Repeat("#\n---\n", 200_001), "limit of 200000 documents"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.ErrorContains(t, refusal(t, manifest.YAML([]byte(c.text))), c.want)
		})
	}
}

func TestMessagesStayShort(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	for _, text := range []string{
		configMap(long) + "data: {a: 1}", configMap("a") + "data:\n  ? " + long + "\n  : 1", configMap("a") + "  namespace: " + long,
		widget + "? " + long + "\n: 1\n? " + long + "\n: 2", annotated("a", "davit.dev/stage: "+long),
	} {
		assert.Less(t, len(refusal(t, manifest.YAML([]byte(text))).Error()), 1000)
	}
}

func TestLargeFilesAreRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "large.yaml")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, os.Truncate(file, 128<<20+1))
	assert.ErrorContains(t, refusal(t, manifest.Path(file)), "large.yaml: the input is over the limit of 128 MiB")
	assert.ErrorContains(t, refusal(t, manifest.YAML(bytes.Repeat([]byte("x"), 32<<20+1))), "document is over the limit of 32 MiB")
	_, err := manifest.ReadValues(file)
	assert.ErrorContains(t, err, "limit of 16 MiB")
}

func TestLimitsHoldForAnySource(t *testing.T) {
	obj := parse(t, widget)[0]
	obj.Object["text"] = strings.Repeat("x", 1<<20)
	objs := make([]manifest.Object, 129)
	for i := range objs {
		objs[i] = obj
	}
	assert.ErrorContains(t, refusal(t, fixed(&manifest.Bundle{Stages: []manifest.Stage{{Objects: objs}}})), "limit of 128 MiB")

	obj.Object["self"] = obj.Object
	assert.ErrorContains(t, refusal(t, manifest.Objects(obj)), "limit of 200 levels")
	assert.ErrorContains(t, refusal(t, fixed(&manifest.Bundle{Stages: []manifest.Stage{{Objects: objs[:1]}}})), "limit of 200 levels")
}

func TestFiftyMegabytesOfSecrets(t *testing.T) {
	t.Parallel()
	random, raw := rand.NewChaCha8([32]byte{}), make([]byte, 1_000_000)
	var file bytes.Buffer
	var last string
	for i := range 50 {
		_, _ = random.Read(raw)
		last = base64.StdEncoding.EncodeToString(raw)
		fmt.Fprintf(&file, "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s%d}\ndata:\n  k: %s\n", i, last)
	}
	objs := render(t, manifest.YAML(file.Bytes())).Objects()
	require.Len(t, objs, 50)
	assert.True(t, objs[49].Object["data"].(map[string]any)["k"] == last, "the last Secret's data differs")
}
