package helm_test

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/manifest"
)

func TestSetJSONKeepsLargeIntegersAndItsBase(t *testing.T) {
	t.Parallel()
	base := manifest.Values{"m": manifest.Values{"typed": manifest.Int(1)}}
	got, err := helm.SetJSON(base, "m.a=9007199254740993", `{"m": {"b": 9007199254740993}}`)
	require.NoError(t, err)
	assert.Equal(t, manifest.Values{"m": manifest.Values{"typed": manifest.Int(1), "a": int64(9007199254740993), "b": int64(9007199254740993)}}, got)
	assert.Equal(t, manifest.Values{"m": manifest.Values{"typed": manifest.Int(1)}}, base)
	got, err = helm.SetJSON(nil)
	require.NoError(t, err)
	assert.Nil(t, got)
}

func TestBadAssignmentsOfEachSyntax(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{"text": {Data: []byte("hunter2")}, "binary": {Data: []byte("hunter2\xff")}, "half": {Data: make([]byte, 8<<20+1)}}
	setFile := func(base manifest.Values, assignments ...string) (manifest.Values, error) {
		return helm.SetFile(base, files.ReadFile, assignments...)
	}
	sparse := "a" + strings.Repeat("[65536]", 8)
	for _, c := range []struct {
		set              func(manifest.Values, ...string) (manifest.Values, error)
		assignment, want string
	}{
		{helm.SetJSON, "a=hunter2", "what follows a= is not JSON"},
		{helm.SetJSON, `a="x",hunter2`, "want KEY=JSON"},
		{helm.SetJSON, `["hunter2"]`, "want KEY=JSON"},
		{helm.SetJSON, `{"a": hunter2}`, "not a JSON object"},
		{helm.SetJSON, `a="hunter2",a.b=1`, "set a.b"},
		{helm.SetJSON, sparse + "=1", "500000 list items"},
		{helm.SetJSON, "a=[" + strings.Repeat("0,", 500_000) + "0]", "punctuation marks"},
		{helm.SetLiteral, sparse + "=hunter2", "500000 list items"},
		{helm.SetLiteral, sparse + ".b,c=hunter2", "500000 list items"},
		{helm.SetLiteral, "a[x]=hunter2", "set a[x]"},
		{setFile, sparse + "=text", "500000 list items"},
		{setFile, "a=text,b=binary", "binary is not UTF-8"},
		{setFile, "a=half,b=half", "16 MiB in all files"},
	} {
		_, err := c.set(nil, c.assignment)
		require.ErrorIs(t, err, manifest.ErrInvalid, c.want)
		assert.ErrorContains(t, err, c.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := setFile(nil, "a=text,b=absent")
	assert.ErrorIs(t, err, os.ErrNotExist)
	_, err = helm.SetLiteral(nil, "a="+sparse+"=1")
	assert.NoError(t, err, "what looks like an index in a value")
}
