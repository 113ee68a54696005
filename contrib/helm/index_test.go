package helm

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIndexesOfAnySize(t *testing.T) {
	t.Parallel()
	want := []indexEntry{{"1.10", []string{"charts/app-1.10.tgz", "https://mirror/app.tgz"}, "0123"}, {Version: "1.0.0", URLs: []string{"app.tgz"}}}
	for style, text := range map[string]string{
		"helm": `apiVersion: v1
entries:
  app-x:
  - {version: 9.0.0, urls: [x.tgz]}
  app:
  - annotations:
      changes: |
        - version: 8.0.0
        FILL
      version: 7.0.0
    dependencies:
    - name: db
      version: 6.0.0
    digest: 0123
    urls:
    - charts/app-1.10.tgz
    - https://mirror/app.tgz
    version: 1.10
  - urls:
    - app.tgz
    maintainers:
    - name: app
    version: 1.0.0
  other:
  - version: 5.0.0
generated: "2026-01-01T00:00:00Z"
serverInfo:
  app:
  - version: 4.0.0
`,
		"indented": "---\r\nentries:\r\n    # FILL\r\n    \"app\":\r\n        -\r\n            digest: '0123'\r\n            version: '1.10'\r\n\r\n" +
			"            urls:\r\n                - charts/app-1.10.tgz\r\n                - https://mirror/app.tgz\r\n        - {version: 1.0.0, urls: [app.tgz]}",
		"json": `{"entries": {"App": [{"description": "FILL"}],
			"app" : [{"version": "1.10", "digest": "0123", "urls": ["charts\/app-1.10.tgz", "https://mirror/app.tgz"]}, {"version": "1.0.0", "urls": ["app.tgz"]}]}}`,
	} {
		for _, fill := range []string{"", strings.Repeat(",", maxMarks)} {
			data := []byte(strings.Replace(text, "FILL", fill, 1))
			got, err := parseIndex(data, "app")
			require.NoError(t, err, style)
			assert.Equal(t, want, got, style)
			got, err = parseIndex(data, "absent")
			require.NoError(t, err, style)
			assert.Empty(t, got, style)
		}
	}
	flood := strings.Repeat(`"a",`, maxMarks) + `"a"`
	for _, text := range []string{"entries: {app: [" + flood + "]}", "entries:\n app:\n - urls: [" + flood + "]", `{"entries": {"app": [` + flood + "]}}"} {
		_, err := parseIndex([]byte(text), "app")
		assert.ErrorContains(t, err, "over the limit")
	}
}

func TestSameOrigin(t *testing.T) {
	t.Parallel()
	for host, want := range map[string]bool{"CHARTS:443": true, "charts:80": false, "cdn.charts": false} {
		assert.Equal(t, want, sameOrigin(&url.URL{Scheme: "https", Host: "charts"}, &url.URL{Scheme: "https", Host: host}), host)
	}
	assert.False(t, sameOrigin(&url.URL{Scheme: "https", Host: "charts:443"}, &url.URL{Scheme: "http", Host: "charts:443"}))
}
