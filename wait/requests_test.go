package wait_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func TestWhatOnlyHasToExistCostsNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	held := s.apply(deployment("held", testcluster.ImageHeld))
	skipped := parse(t, job("absent", "busybox", ""))
	skipped.SetAnnotations(map[string]string{"davit.dev/wait": "skip"})
	require.NoError(t, s.waiter(wait.WithJobs(false), wait.WithCheck(kube.RefOf(held).GroupKind(), wait.Exists)).Ready(s.ctx,
		written(s.apply(configMap("m", ""))),
		written(s.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: r}}`)),
		written(s.apply(job("held", testcluster.ImageHeld, ""))), written(held), wait.Objects(skipped)))
	require.Empty(t, s.transport.Requests())
}

func TestRequestsDoNotGrowWithObjects(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var targets []wait.Target
	for i := range 12 {
		targets = append(targets, written(s.apply(deployment(fmt.Sprint("web", i), testcluster.ImageHeld))))
	}
	p := s.beginAll(untilReady, targets)
	s.awaitRequests(3, watches)
	for i := range targets {
		s.Behave(t, s.ns, fmt.Sprint("app=web", i), testcluster.ImageReady)
	}
	p.succeeds()
	require.Len(t, s.transport.Requests(), 6, "a list and a watch each of Deployments, ReplicaSets and pods")
	for _, r := range s.transport.Requests() {
		require.NotEmpty(t, r.Query.Get("labelSelector"), r)
	}

	s.transport.Reset()
	require.NoError(t, s.waiter().Ready(s.ctx, targets...))
	require.NoError(t, s.waiter().Ready(s.ctx, targets[0]))
	requests := s.transport.Requests()
	require.Len(t, requests, 2, "a list that satisfies needs no watch")
	require.Equal(t, "release=r", requests[0].Query.Get("labelSelector"))
	require.Equal(t, "metadata.name=web0", requests[1].Query.Get("fieldSelector"))
}

// gate is a pair of ConfigMaps that are ready when the test opens them.
type gate struct {
	objs    []*unstructured.Unstructured
	targets []wait.Target
	check   wait.Option
}

func (s *scene) gate() gate {
	var g gate
	for _, name := range []string{"a", "b"} {
		obj := s.apply(configMap(name, "labels: {release: r}"))
		g.objs, g.targets = append(g.objs, obj), append(g.targets, written(obj))
		g.check = wait.WithCheck(kube.RefOf(obj).GroupKind(), wait.Field(".data.state", "open"))
	}
	return g
}

func (s *scene) open(g gate) {
	for _, obj := range g.objs {
		s.patch(obj, `{data: {state: open}}`)
	}
}

func TestObjectThatLosesItsLabelsIsNotAbsent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	g := s.gate()
	during := s.beginAll(untilReady, g.targets, g.check)
	s.awaitRequests(1, watches)
	s.patch(g.objs[0], `{metadata: {labels: null}}`)
	s.awaitRequests(2, watches)
	s.open(g)
	during.succeeds()
	require.NoError(t, s.waiter(g.check).Ready(s.ctx, g.targets...))
}

func TestFlakyClusters(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hook faults.Hook
		// lists is how many there are after three watches.
		lists int
	}{
		"cut watches are resumed": {faults.CutWatches(5 * time.Millisecond), 1},
		"410 lists again":         {faults.ExpireWatches(2), 3},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			g := s.gate()
			s.transport.Intercept(c.hook)
			p := s.beginAll(untilReady, g.targets, g.check)
			s.awaitRequests(3, watches)
			require.Len(t, s.requests(func(r faults.Request) bool { return !r.Watch }), c.lists)
			s.open(g)
			p.succeeds()
		})
	}
}

func TestEverySecondRequestFails(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.transport.Intercept(faults.Unavailable(2))
	g := s.gate()
	p := s.beginAll(untilReady, g.targets, g.check)
	s.awaitRequests(2, watches)
	s.open(g)
	p.succeeds()
	err := s.waiter(wait.WithGrace(0)).Ready(s.ctx, written(s.apply(deployment("web", testcluster.ImageCrashLoop))))
	require.ErrorContains(t, failure(t, err, wait.ErrFailed), testcluster.CrashLog)
}

func TestUnreachableIsNotAbsent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.transport.Intercept(faults.Unavailable(1))
	p := s.begin(untilGone, wait.Ref(kube.Ref{Kind: "ConfigMap", Namespace: s.ns, Name: "none"}))
	s.awaitRequests(2, about("configmaps"))
	status := p.timesOut().Statuses[0]
	require.Equal(t, wait.Progressing, status.State)
	require.Contains(t, status.Message, "injected fault")
}

func TestNarrowRights(t *testing.T) {
	t.Parallel()
	for _, verbs := range []string{"list", "get", "list, watch"} {
		t.Run(verbs, func(t *testing.T) {
			s := newScene(t)
			s.lateClass()
			s.restrict(verbs, "configmaps, deployments, persistentvolumeclaims")
			g := s.gate()
			p := s.beginAll(untilReady, append(g.targets,
				written(s.apply(deployment("web", testcluster.ImageCrashLoop))), written(s.apply(claim("late", s.ns)))), g.check, wait.WithGrace(0))
			s.awaitRequests(1, about("pods"))
			s.open(g)
			s.Behave(t, s.ns, "app=web", testcluster.ImageReady)
			p.succeeds()

			p = s.beginAll(untilGone, g.targets)
			p.reports("it exists")
			s.delete(g.objs[0])
			s.delete(g.objs[1])
			p.succeeds()
		})
	}
}

func TestClientsOfTheCallersOwn(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var err error
	s.cluster, err = kube.FromClients(kube.Clients{Typed: s.Typed, Dynamic: s.Dynamic})
	require.NoError(t, err)
	p := s.begin(untilReady, wait.Ref(kube.Ref{Kind: "ConfigMap", Namespace: s.ns, Name: "late"}))
	p.reports("absent")
	s.apply(configMap("late", ""))
	p.succeeds()
}

func TestNoGoroutineOutlivesAWait(t *testing.T) {
	s := newScene(t)
	before := goleak.IgnoreCurrent()
	good, bad := written(s.apply(deployment("good", "nginx"))), written(s.apply(deployment("bad", testcluster.ImageInvalid)))
	held := written(s.apply(workload("StatefulSet", "held", testcluster.ImageHeld, "")))
	require.NoError(t, s.waiter().Ready(s.ctx, good))
	require.ErrorIs(t, s.waiter().Ready(s.ctx, bad, held), wait.ErrFailed)
	p := s.begin(untilGone, held)
	p.reports("it exists")
	_ = p.timesOut()
	goleak.VerifyNone(t, before)
}

// BenchmarkReady reports how long a wait for 100 Deployments with probes goes on after the last pod is let go, which includes the
// work of the kubelet and two controllers, and how many requests it makes. Each of those is delayed by 20 ms.
func BenchmarkReady(b *testing.B) {
	s := newScene(b)
	s.transport.Intercept(faults.Latency(20 * time.Millisecond))
	var targets []wait.Target
	for i := range 99 {
		targets = append(targets, written(s.apply(probed(deployment(fmt.Sprint("web", i), "nginx")))))
	}
	require.NoError(b, s.waiter().Ready(s.ctx, targets...))
	var lag time.Duration
	requests := 0
	for i := 0; b.Loop(); i++ {
		s.transport.Reset()
		name := fmt.Sprint("last", i)
		p := s.beginAll(untilReady, append(targets, written(s.apply(probed(deployment(name, testcluster.ImageHeld))))), forever())
		s.awaitRequests(3, watches)
		s.Behave(b, s.ns, "app="+name, testcluster.ImageReady)
		start := time.Now()
		p.succeeds()
		lag += time.Since(start)
		requests += len(s.transport.Requests())
	}
	b.ReportMetric(lag.Seconds()*1000/float64(b.N), "ms-late/op")
	b.ReportMetric(float64(requests)/float64(b.N), "requests/op")
}
