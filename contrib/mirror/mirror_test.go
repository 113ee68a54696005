package mirror_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/mirror"
	"github.com/davit/davit/manifest"
)

type prefixes = map[string]string

func render(t *testing.T, text string, p prefixes) (*manifest.Bundle, error) {
	return manifest.Render(t.Context(), mirror.Map(manifest.YAML([]byte(text)), p), manifest.Input{Name: "web"})
}

func pod(image string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: %q}]}}", image)
}

func TestPrefixes(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range [][4]string{
		{"docker.io", "m.test/hub/", "nginx:1", "m.test/hub/library/nginx:1"},
		{"docker.io/", "m.test", "index.docker.io/team/db:1" + digest, "m.test/team/db:1" + digest},
		{"index.docker.io", "m.test:5000", "docker.io/nginx", "m.test:5000/library/nginx"},
		{"docker.io/library", "m.test", "nginx" + digest, "m.test/nginx" + digest},
		{"docker.io/team", "m.test/t", "team/db:1", "m.test/t/db:1"},
		{"team", "m.test/t", "team/db:1", "m.test/t/db:1"},
		{"nginx", "m.test/web", "docker.io/library/nginx:1", "m.test/web:1"},
		{"nginx:1", "m.test/web:2", "nginx:1", "m.test/web:2"},
		{"r.test", "r.test/cache", "r.test/db", "r.test/cache/db"},
		{"localhost:5000", "m.test", "localhost:5000/db", "m.test/db"},
		{"nginx:1", "m.test/web:2", "nginx:1.2"},
		{"nginx", "m.test/web", "nginx-exporter:1"},
		{"r.test", "m.test", "r.test:5000/db"},
		{"r.test", "m.test", "r.test.other/db"},
		{"r.test/team", "m.test", "r.test/teams/db"},
		{"docker.io", "m.test", "r.test/db"},
		{"docker.io", "m.test", "MALFORMED"},
	} {
		b, err := render(t, pod(c[2]), prefixes{c[0]: c[1]})
		require.NoError(t, err, c)
		if c[3] == "" {
			c[3] = c[2]
		}
		assert.Equal(t, c[3:], b.Images(), c)
	}
	b, err := render(t, pod("r.test/team/db"), prefixes{"r.test": "a.test", "r.test/team": "b.test", "b.test": "c.test"})
	require.NoError(t, err)
	assert.Equal(t, []string{"b.test/db"}, b.Images(), "the longest wins, and is applied once")
}

func TestBadPrefixes(t *testing.T) {
	for _, p := range []prefixes{
		{"": "m.test"}, {"docker.io": ""}, {"docker.io": "https://me:hunter2@m.test"}, {"*": "m.test"},
		{"docker.io": "a.test", "index.docker.io": "b.test"}, {"nginx": "m.test/web:2"},
	} {
		_, err := render(t, pod("nginx:1"), p)
		require.ErrorIs(t, err, manifest.ErrInvalid, p)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestEveryPlace(t *testing.T) {
	const text = `
{apiVersion: batch/v1, kind: CronJob, metadata: {name: cron}, spec: {jobTemplate: {spec: {template: {spec: {
  initContainers: [{name: i, image: r.test/init}],
  containers: [{name: c, image: r.test/main, args: ["--agent=r.test/agent:1", "r.test/docs", "https://r.test/a:1"]}],
  volumes: [{name: v, image: {reference: r.test/data}}]}}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: hook, annotations: {davit.dev/hook: pre-install}}, spec: {containers: [{name: c, image: r.test/hook}]}}
---
{apiVersion: example.com/v1, kind: Database, metadata: {name: db}, spec: {
  image: r.test/db, backup: {image: {registry: r.test, repository: dump, tag: "2"}}, containers: [{image: other.test/side}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: page}, data: {image: logo.png}}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: "r.test/private:1"}}`
	b, err := render(t, text, prefixes{"r.test": "m.test"})
	require.NoError(t, err)
	const agent = "CronJob/cron spec.jobTemplate.spec.template.spec.containers[0].args[0]: "
	assert.Equal(t, []string{
		agent + "the image r.test/agent:1 is not rewritten: set it through the values",
		"Database/db spec.backup.image: the image r.test/dump:2 is not rewritten: set it through the values",
		"Database/db spec.image: the image r.test/db is not rewritten: set it through the values",
	}, b.Warnings)
	images, warnings := mirror.Images(b)
	assert.Equal(t, []string{"m.test/data", "m.test/hook", "m.test/init", "m.test/main", "other.test/side", "r.test/db", "r.test/dump:2"}, images)
	assert.Equal(t, []string{agent + "r.test/agent:1 seems to be an image too, and is not listed"}, warnings)
}
