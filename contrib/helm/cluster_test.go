package helm_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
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

// gadgets returns a chart whose crds/ defines a kind with one field, and whose pre hook sets that field.
func gadgets(field string) manifest.Source {
	return helm.FS(chartFS("1.0.0", "crds/gadget.yaml", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.charts.example.com}
spec:
  group: charts.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {%s: {type: string}}}}}`, field),
		"templates/hook.yaml", fmt.Sprintf(`
apiVersion: charts.example.com/v1
kind: Gadget
metadata: {name: first, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
%s: set`, field)), ".")
}

func TestCRDsComeBeforeHooksAndAreUpgraded(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	_, err := install.New(s.client).Install(ctx, s.key, gadgets("colour"))
	require.NoError(t, err)
	_, err = upgrade.New(s.client).Upgrade(ctx, s.key, gadgets("size"))
	require.NoError(t, err)
	resource := schema.GroupVersionResource{Group: "charts.example.com", Version: "v1", Resource: "gadgets"}
	gadget, err := s.Dynamic.Resource(resource).Namespace(s.key.Namespace).Get(ctx, "first", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "set", gadget.Object["size"])

	second := release.Key{Namespace: s.Namespace(t), Name: "second"}
	_, err = install.New(s.client).Install(ctx, second, gadgets("colour"))
	require.ErrorContains(t, err, `unknown field "colour"`, "the older chart does not downgrade the CRD")
	_, err = install.New(s.client).Install(ctx, second, gadgets("size"))
	require.NoError(t, err)
	_, err = upgrade.New(s.client).Upgrade(ctx, second, gadgets("size"), davit.WithSkipCRDs(true))
	require.NoError(t, err)
}

// gateway404 answers requests as a gateway without a route does.
func gateway404(method, pathPart string) faults.Hook {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != method || !strings.Contains(req.URL.Path, pathPart) {
			return next.RoundTrip(req)
		}
		reply := httptest.NewRecorder()
		http.NotFound(reply, req)
		return reply.Result(), nil
	}
}

func TestLookupTakesNoGatewaysWordForAbsence(t *testing.T) {
	t.Parallel()
	cfg, _ := faults.Wrap(env.Get(t).Config(), gateway404(http.MethodGet, "/secrets"))
	cluster, err := kube.New(cfg)
	require.NoError(t, err)
	for _, name := range []string{"db", ""} {
		src := helm.FS(chartFS("1.0.0", "templates/config.yaml", configMap(`n: "{{ len (lookup "v1" "Secret" "default" "`+name+`") }}"`)), ".")
		_, err = src.Render(t.Context(), manifest.Input{Name: "web", Namespace: "default", Cluster: cluster})
		assert.ErrorContains(t, err, "lookup Secret/default/"+name)
	}
}
