package fields

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func decode(t *testing.T, text string) (obj map[string]any) {
	require.NoError(t, yaml.Unmarshal([]byte(text), &obj))
	return obj
}

func TestParse(t *testing.T) {
	paths, err := Parse(" .spec.replicas,\nmetadata.labels[\"a.b/c\"] spec.containers[name=app].env[name=\"A B\"]")
	require.NoError(t, err)
	var written []string
	for _, p := range paths {
		written = append(written, String(p))
	}
	assert.Equal(t, []string{"spec.replicas", `metadata.labels["a.b/c"]`, "spec.containers[name=app].env[name=A B]"}, written)
	for _, bad := range []string{"/spec/replicas", "spec.args[0]", "spec..a", "spec[", "spec.*", "."} {
		_, err := Parse(bad)
		assert.Error(t, err, bad)
	}
}

func TestSetAndWithin(t *testing.T) {
	obj := decode(t, "{ports: [{name: http, port: 80}, {name: dns, port: 53}], keep: 1}")
	p, err := Parse("ports[name=dns] ports[port=53].port ports[port=80] absent.child")
	require.NoError(t, err)
	assert.True(t, Within(obj, p[1], p[0]), "one item by two keys")
	assert.False(t, Within(obj, p[2], p[0]))
	assert.False(t, Within(obj, p[0], p[1]))
	Set(obj, p[2], nil)
	Set(obj, p[1], "changed")
	Set(obj, p[3], "ignored")
	assert.Equal(t, decode(t, "{ports: [{name: dns, port: changed}], keep: 1}"), obj)
}

func TestDiff(t *testing.T) {
	var found []string
	for _, d := range Diff(
		decode(t, "{same: 1, gone: 1, env: [{name: a, v: 1}, {name: b}], args: [x, z], grown: [1], order: [{name: a}, {name: b}]}"),
		decode(t, "{same: 1, env: [{name: c}, {name: a, v: 2}], args: [x, w], grown: [1, 2], order: [{name: b}, {name: a}]}")) {
		found = append(found, String(d.Path))
	}
	assert.Equal(t, []string{"args[1]", "env[name=a].v", "env[name=b]", "env[name=c]", "gone", "grown", "order"}, found)
}
