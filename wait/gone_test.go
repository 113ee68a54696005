package wait_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func TestGoneNamesFinalizersAndReadsOnlyMetadata(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	held := s.apply(configMap("held", "finalizers: [example.com/hold]"))
	s.delete(held)
	p := s.begin(untilGone, written(held))
	p.reports("terminating")
	require.ErrorContains(t, p.timesOut(), "held: terminating: held by finalizers example.com/hold")

	terminating := s.apply(configMap("held", "finalizers: [example.com/hold]"))
	p = s.begin(untilReady, written(terminating))
	p.reports("terminating")
	_ = p.timesOut()

	p = s.begin(untilGone, written(held))
	p.reports("terminating")
	s.patch(held, `{metadata: {finalizers: null}}`)
	p.succeeds()
	for _, r := range s.transport.Requests() {
		require.Contains(t, r.Accept, "as=PartialObjectMetadata", r)
	}
}

func TestGoneIgnoresASuccessorOnlyIfItKnowsTheUID(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	first := s.apply(configMap("m", ""))
	s.delete(first)
	s.apply(configMap("m", ""))
	require.NoError(t, s.waiter().Gone(s.ctx, written(first)))
	p := s.begin(untilGone, wait.Ref(kube.RefOf(first)))
	p.reports("it exists")
	_ = p.timesOut()
}

func TestKindThatIsNoLongerServedIsGone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	crd, apiVersion := s.define("")
	w := s.apply(fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: w}}`, apiVersion))
	require.NoError(t, s.waiter().Ready(s.ctx, written(w)))
	s.delete(crd)
	testcluster.Eventually(t, "the kind to go", func() bool {
		apis, err := s.admin.Discover(s.ctx)
		require.NoError(t, err)
		_, err = apis.Find(kube.RefOf(w).GroupKind(), "")
		return err != nil
	})
	require.NoError(t, s.waiter().Gone(s.ctx, written(crd), written(w)), "the cached discovery still has the kind")
	statuses, err := s.waiter().Status(s.ctx, wait.Objects(w))
	require.NoError(t, err)
	require.Equal(t, wait.Absent, statuses[0].State)
	require.ErrorIs(t, s.waiter().Ready(s.ctx, written(w)), kube.ErrNotServed)
}

func TestForbiddenIsNotAbsent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.restrict("get", "configmaps")
	target := wait.Ref(kube.Ref{Kind: "Secret", Namespace: s.ns, Name: "hidden"})
	err := s.waiter().Gone(s.ctx, target)
	require.True(t, apierrors.IsForbidden(err), err)
	require.ErrorContains(t, err, "Secret/"+s.ns+"/hidden")
	_, err = s.waiter().Status(s.ctx, target)
	require.True(t, apierrors.IsForbidden(err), err)
}

// gateway answers the matching requests with a 404 of its own.
func gateway(match func(faults.Request) bool) faults.Hook {
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !match(faults.Describe(req)) {
			return next.RoundTrip(req)
		}
		resp := httptest.NewRecorder()
		http.NotFound(resp, req)
		return resp.Result(), nil
	}
}

func TestGatewaysNotFoundIsNeitherAbsentNorReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, apiVersion := s.define(withConditions)
	w := s.apply(fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: w}}`, apiVersion))
	mend := s.transport.Intercept(gateway(about("customresourcedefinitions")))
	p := s.begin(untilReady, written(w))
	s.awaitRequests(2, about("customresourcedefinitions"))
	require.Equal(t, wait.Progressing, p.timesOut().Statuses[0].State)
	mend()

	for _, verbs := range []string{"get", "get, list"} {
		s.restrict(verbs, "widgets")
		s.transport.Intercept(gateway(func(r faults.Request) bool { return about("widgets/")(r) || verbs != "get" && about("widgets")(r) }))
		p = s.begin(untilGone, written(w))
		s.awaitRequests(4, about("widgets"))
		require.Contains(t, p.timesOut().Statuses[0].Message, "cannot be read")
	}

	s.transport.Intercept(gateway(func(faults.Request) bool { return true }))
	require.ErrorContains(t, s.waiter().Gone(s.ctx, written(w)), "discovering")
}

func TestAPIThatIsDownIsNotAbsent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	group := s.ns + ".test"
	api := s.apply(fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.%[1]s}, spec: {group: %[1]s, version: v1,
		groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: %[2]s, name: none}}}`, group, s.ns))
	p := s.begin(untilReady, written(api))
	p.reports("ServiceNotFound")
	_ = p.timesOut()
	testcluster.Eventually(t, "the API to be listed", func() bool {
		apis, err := s.admin.Discover(s.ctx)
		return err == nil && len(apis.Unavailable) > 0
	})
	s.transport.Reset()
	p = s.begin(untilGone, wait.Ref(kube.Ref{Group: group, Kind: "Thing", Name: "t"}))
	s.awaitRequests(3, about("version"))
	s.delete(api)
	p.succeeds()
}

func TestGoneSaysWhatHoldsANamespace(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.apply(configMap("held", "finalizers: [example.com/hold]"))
	namespace := s.apply(fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s}}`, s.ns))
	s.delete(namespace)
	testcluster.Eventually(t, "the namespace's controller", func() bool {
		statuses, err := s.waiter().Status(s.ctx, written(namespace))
		return err == nil && strings.Contains(fmt.Sprint(statuses), "example.com/hold")
	})
	p := s.begin(untilGone, written(namespace))
	p.reports("terminating")
	require.ErrorContains(t, p.timesOut(), "example.com/hold")
}
