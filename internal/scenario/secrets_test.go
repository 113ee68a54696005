package scenario

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestSecretValuesAreNeverReported(t *testing.T) {
	var mu sync.Mutex
	var told strings.Builder
	tell := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintf(&told, format+"\n", args...)
	}
	w := begin(t, davit.WithLogger(davit.Printf(tell)), davit.WithEvents(func(e release.Event) { tell("%+v %v", e, e.Err) }), davit.WithDiff(true))
	report := func(res *release.Result, err error) error {
		encoded, _ := json.Marshal(res)
		tell("%s %v", encoded, err)
		if res != nil {
			tell("%s", diffOf(res.Plan))
		}
		var status *apierrors.StatusError
		var waited *wait.Error
		if errors.As(err, &status) {
			tell("%+v", status.ErrStatus)
		} else if errors.As(err, &waited) {
			tell("%+v", waited.Statuses)
		}
		return err
	}
	values := []string{"hunter-one", "hunter-two", "hunter-hand", "hunter-echo", "hunter-bad", "7654321", "simulated crash"}
	w.create("kubectl-client-side-apply", annotated(secret("s", "a: hunter-one"), `kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"a":"hunter-one"}}'`))
	require.NoError(t, report(w.install(w.source(secret("s", "a: hunter-two"), secret("new", "a: hunter-two"), cm("copy", "url://hunter-two@db")), davit.WithAdoption(release.AdoptUnowned))))
	w.edit("kubectl-edit", "secret/s", "stringData: {a: hunter-hand}")
	tell("%s", diffOf(w.drift()))
	require.Error(t, report(w.upgrade(w.source(secret("s", "a: 7654321")))))
	require.Error(t, report(w.upgrade(w.source("{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: hunter-bad}}"))))

	// A webhook, say, that repeats what it was sent.
	remove := w.traffic.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != http.MethodPatch {
			return next.RoundTrip(req)
		}
		body, _ := io.ReadAll(req.Body)
		return faults.Respond(req, apierrors.NewBadRequest("refused hunter-echo in "+string(body)))
	})
	require.ErrorContains(t, report(w.upgrade(w.source(secret("s", "a: hunter-echo")))), "refused *** in")
	remove()

	require.ErrorContains(t, report(w.upgrade(w.source(secret("s", "a: simulated crash"), deployment("web", testcluster.ImageCrashLoop)))), "fatal: ***")
	history, err := w.client.History(t.Context(), w.key)
	require.NoError(t, err)
	statuses, err := w.client.Status(t.Context(), w.key)
	require.NoError(t, err)
	tell("%+v %+v", history, statuses)

	assert.Contains(t, told.String(), "data.a (set by kubectl-edit)")
	for _, value := range values {
		assert.NotContains(t, told.String(), value)
		assert.NotContains(t, told.String(), base64.StdEncoding.EncodeToString([]byte(value)))
	}
}

func TestSecretsInOtherObjectsAreMasked(t *testing.T) {
	w := begin(t)
	docs := func(name, password string) []string {
		all := []string{secret(name, "a: "+password), container(job("run", held), "env: [{name: P, value: "+password+"}]")}
		for i := range 40 {
			all = append(all, cm(fmt.Sprint("c", i), password))
		}
		return all
	}
	w.must(w.install(w.source(docs("s", "hunter-old")...), davit.WithWait(false)))
	for _, name := range []string{"s", "renamed"} {
		res, err := w.upgrade(w.source(docs(name, "hunter-new")...), davit.WithDryRun(true))
		require.ErrorIs(t, err, release.ErrImmutable)
		assert.NotContains(t, diffOf(res.Plan)+err.Error(), "hunter")
	}

	other := w.named("other")
	generated := func(v string) string { return annotated(secret("generated", "a: "+v), `davit.dev/create-only: "true"`) }
	other.deploy(generated("simulated crash"))
	require.Equal(t, base64.StdEncoding.EncodeToString([]byte("simulated crash")), w.field("secret/generated", "data.a"))
	assert.ErrorContains(t, w.fails(other.upgrade(w.source(generated("another"), deployment("web", testcluster.ImageCrashLoop)))), "fatal: ***")
}
