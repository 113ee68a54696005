package scenario

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
)

// gateway answers the requests with that method and ending with a 404 of its own, until it is removed.
func (w *world) gateway(method, ending, contentType, body string) (remove func()) {
	return w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != method || !strings.HasSuffix(req.URL.Path, ending) {
			return next.RoundTrip(req)
		}
		return &http.Response{StatusCode: http.StatusNotFound, Request: req, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(strings.NewReader(body))}, nil
	})
}

func TestOnlyTheServersOwn404MeansAbsence(t *testing.T) {
	for _, c := range []struct{ name, method, contentType, body string }{
		{"delete, as HTML", http.MethodDelete, "text/html", "<h1>404</h1>"},
		{"delete, as JSON", http.MethodDelete, "application/json", `{"message":"no route"}`},
		{"read, as text", http.MethodGet, "text/plain", "404 page not found"},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := begin(t)
			w.deploy(cm("a", "1"), cm("b", "1"), cm("c", "1"))
			remove := w.gateway(c.method, "/configmaps/b", c.contentType, c.body)
			err := w.fails(w.upgrade(w.source(cm("a", "1"), cm("c", "1"))))
			assert.ErrorContains(t, err, "/b: ")
			assert.ErrorContains(t, err, "404")
			assert.ErrorContains(t, w.fails(w.uninstall()), "/b: ")
			assert.True(t, w.exists("cm/b"))
			remove()
			w.must(w.uninstall())
			assert.Empty(t, w.configs())
		})
	}
}

func TestRestoreTakesNoGatewaysWordForAnOwnersAbsence(t *testing.T) {
	w := begin(t)
	w.create("someone", cm("owner", "1"))
	w.create("someone", meta(cm("owned", "1"), "labels: {saved: x}, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: "+string(w.uid("cm/owner"))+"}]"))
	b := backup.New(w.client, release.Key{Namespace: w.key.Namespace, Name: "b"})
	_, err := b.Save(t.Context(), backup.Selection{Queries: []backup.Query{{Namespace: w.key.Namespace, Kinds: []string{"ConfigMap"}, LabelSelector: "saved"}}})
	assert.NoError(t, err)
	w.remove("cm/owned")
	w.gateway(http.MethodGet, "/configmaps/owner", "text/html", "<h1>404</h1>")
	_, err = b.Restore(t.Context())
	assert.ErrorContains(t, err, "looking for ConfigMap owner")
}
