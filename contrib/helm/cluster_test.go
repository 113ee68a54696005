package helm_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
)

func TestLookup(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	ns := c.Namespace(t)
	_, err := c.Typed.CoreV1().Secrets(ns).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "db"}, StringData: map[string]string{"password": "kept"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	src := helm.FS(chartFS("1.0.0", "templates/config.yaml", configMap(`
  one: {{ (lookup "v1" "Secret" .Release.Namespace "db").data.password | b64dec }}
  list: "{{ len (lookup "v1" "Secret" .Release.Namespace "").items }}"
  clusterScoped: {{ (lookup "v1" "Namespace" "ignored" .Release.Namespace).metadata.name }}
  absent: "{{ len (lookup "v1" "Secret" .Release.Namespace "absent") }}"
  notServed: "{{ len (lookup "example.com/v1" "Nothing" "" "x") }}"`)), ".")
	want := map[string]string{"one": "kept", "list": "1", "clusterScoped": ns, "absent": "0", "notServed": "0"}
	on := func(cluster *kube.Cluster, err error) manifest.Input {
		require.NoError(t, err)
		return manifest.Input{Name: "web", Namespace: ns, Cluster: cluster}
	}

	assert.Equal(t, want, configData(t, render(t, src, on(kube.FromClients(kube.Clients{Typed: c.Typed, Dynamic: c.Dynamic})))))

	flaky, transport := faults.Wrap(c.Config(), faults.Unavailable(3))
	in := on(kube.New(flaky))
	assert.Equal(t, want, configData(t, render(t, src, in)))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	transport.Intercept(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		cancel()
		<-req.Context().Done()
		return nil, req.Context().Err()
	})
	_, err = src.Render(ctx, in)
	assert.ErrorIs(t, err, context.Canceled)

	// Were a refusal taken for absence, the chart would make a new password.
	_, err = src.Render(t.Context(), on(kube.New(c.User(t, "nobody"))))
	assert.True(t, apierrors.IsForbidden(err), err)
	assert.NotErrorIs(t, err, manifest.ErrInvalid)
}
