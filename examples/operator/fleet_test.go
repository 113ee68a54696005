package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/release"
)

var size = flag.Int("releases", 20, "how many releases the operator holds")

// fleet is a set of Releases on the first of two planes. The odd ones are for the second.
type fleet struct {
	client.Client
	t      *testing.T
	ctx    context.Context
	ns     string
	planes [2]*plane
}

func nameOf(i int) string { return fmt.Sprintf("web-%03d", i) }

func TestFleet(t *testing.T) {
	t.Parallel()
	require.GreaterOrEqual(t, *size, 4)
	f := &fleet{t: t, ctx: t.Context(), planes: [2]*plane{newPlane(t), newPlane(t)}}
	hub := f.planes[0]
	f.ns = hub.Namespace(t)
	resync := max(2*time.Second, time.Duration(*size)*100*time.Millisecond).String()
	leader := startReplica(t, hub, "-resync", resync, "-lease", "8s")
	const leading = `leader_election_master_status{name="release-operator"}`
	f.await("the first replica to lead", func() bool { return leader.metric(leading) == 1 })
	// This one's lease is long, so that a busy machine does not depose it.
	standby := startReplica(t, hub, "-resync", resync, "-lease", "30s")
	require.Zero(t, standby.metric(leading))
	cfg := hub.Config()
	cfg.QPS = -1
	var err error
	f.Client, err = client.New(cfg, client.Options{Scheme: newScheme()})
	require.NoError(t, err)

	began, leaderPeak := time.Now(), f.killMidRun(leader)
	f.create()
	f.await("all releases to be ready", func() bool { return f.count(isReady) == *size })
	took := time.Since(began)
	require.EqualError(t, leader.Wait(), "signal: killed")
	f.checkDeployed()
	assert.Positive(t, standby.metric(`davit_queued_total{operation="upgrade"}`))
	assert.Positive(t, standby.metric(`davit_objects_total{action="create"}`))

	f.checkQuietResync()
	assert.GreaterOrEqual(t, standby.metric(`davit_runs_total{operation="upgrade",result="success"}`), *size)
	load, _ := os.ReadFile("/proc/loadavg")
	t.Logf("%d releases were ready in %s, with the failover; peak memory %d MiB (killed leader) and %d MiB (its successor); load %s",
		*size, took.Round(time.Second), leaderPeak.Load(), standby.peakMiB(), load)

	f.checkDriftIsMended()
	f.checkFailuresAreReported()
	assert.Positive(t, standby.metric(`davit_runs_total{operation="upgrade",result="failure"}`))
	f.checkDeletionUninstalls()
	require.NoError(t, standby.Process.Signal(syscall.SIGTERM))
	require.NoError(t, standby.Wait())
}

// await is patient in proportion to the fleet.
func (f *fleet) await(what string, done func() bool) {
	f.t.Helper()
	patience := 2*time.Minute + time.Duration(*size)*2*time.Second
	require.NoError(f.t, wait.PollUntilContextTimeout(f.ctx, time.Duration(*size)*5*time.Millisecond, patience, true,
		func(context.Context) (bool, error) { return done(), nil }), "waiting for "+what)
}

// killMidRun has the leader killed as it writes a Deployment, a third of the way through the fleet.
// It then holds that release's lock, and has recorded its intent.
func (f *fleet) killMidRun(leader *replica) (peakMiB *atomic.Int64) {
	peakMiB = &atomic.Int64{}
	var writes atomic.Int64
	for _, p := range f.planes {
		p.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if r := faults.Describe(req); r.Write && strings.Contains(r.Path, "/deployments/") && writes.Add(1) == int64(*size/3) {
				peakMiB.Store(int64(leader.peakMiB()))
				assert.NoError(f.t, leader.Process.Kill())
			}
			return next.RoundTrip(req)
		})
	}
	return peakMiB
}

func (f *fleet) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: f.ns, Name: name}
}

func (f *fleet) create() {
	require.NoError(f.t, f.Create(f.ctx, &corev1.Secret{ObjectMeta: f.meta("edge"), Data: map[string][]byte{"kubeconfig": f.planes[1].kubeconfig}}))
	for i := range *size {
		spec := ReleaseSpec{Manifests: webManifests(nameOf(i), testcluster.ImageReady), KubeconfigSecret: []string{"", "edge"}[i%2]}
		require.NoError(f.t, f.Create(f.ctx, &Release{ObjectMeta: f.meta(nameOf(i)), Spec: spec}))
	}
}

func isReady(r Release) bool { return meta.IsStatusConditionTrue(r.Status.Conditions, conditionReady) }

func (f *fleet) count(match func(Release) bool) int {
	var list ReleaseList
	require.NoError(f.t, f.List(f.ctx, &list))
	return len(slices.DeleteFunc(list.Items, func(r Release) bool { return !match(r) }))
}

// available returns the names of a plane's Deployments, and whether each has its pod.
func (f *fleet) available(p *plane) map[string]bool {
	list, err := p.Typed.AppsV1().Deployments(f.ns).List(f.ctx, metav1.ListOptions{})
	require.NoError(f.t, err)
	names := map[string]bool{}
	for _, d := range list.Items {
		names[d.Name] = d.Status.AvailableReplicas == 1
	}
	return names
}

func (f *fleet) checkDeployed() {
	want, interrupted := [2]map[string]bool{{}, {}}, 0
	for i := range *size {
		want[i%2][nameOf(i)] = true
		history, err := f.planes[i%2].davit.History(f.ctx, release.Key{Namespace: f.ns, Name: nameOf(i)})
		require.NoError(f.t, err)
		assert.Equal(f.t, release.StatusDeployed, history[len(history)-1].Status)
		if history[0].Status == release.StatusInterrupted {
			interrupted++
		}
	}
	for i, p := range f.planes {
		assert.Equal(f.t, want[i], f.available(p))
	}
	assert.Positive(f.t, interrupted)
	f.t.Logf("the kill interrupted %d runs", interrupted)
}

// awaitResync forgets the requests so far, and waits until every release has been looked at again.
func (f *fleet) awaitResync() {
	for _, p := range f.planes {
		p.Reset()
	}
	f.await("a resync", func() bool {
		seen := map[string]bool{}
		for _, r := range slices.Concat(f.planes[0].Requests(), f.planes[1].Requests()) {
			if strings.Contains(r.Path, "/configmaps/web-") {
				seen[r.Path] = true
			}
		}
		return len(seen) == *size
	})
}

func (f *fleet) checkQuietResync() {
	f.awaitResync() // events are sent in the background, and the last may be on their way
	f.awaitResync()
	requests := slices.DeleteFunc(slices.Concat(f.planes[0].Requests(), f.planes[1].Requests()), func(r faults.Request) bool {
		return strings.HasSuffix(r.Path, "/leases/"+operatorName)
	})
	f.t.Logf("a resync made %d requests", len(requests))
	assert.Empty(f.t, slices.DeleteFunc(requests, func(r faults.Request) bool { return r.Method == http.MethodGet }))
}

func (f *fleet) awaitEvent(name, reason string) {
	f.t.Helper()
	f.await("the event "+reason, func() bool {
		var events corev1.EventList
		require.NoError(f.t, f.List(f.ctx, &events, client.MatchingFields{"involvedObject.kind": "Release", "involvedObject.name": name, "reason": reason}))
		return len(events.Items) > 0
	})
}

func (f *fleet) checkDriftIsMended() {
	configs := f.planes[0].Typed.CoreV1().ConfigMaps(f.ns)
	_, err := configs.Patch(f.ctx, nameOf(0), types.MergePatchType, []byte(`{"data":{"greeting":"bye"}}`), metav1.PatchOptions{})
	require.NoError(f.t, err)
	require.NoError(f.t, f.planes[1].Typed.AppsV1().Deployments(f.ns).Delete(f.ctx, nameOf(1), metav1.DeleteOptions{}))
	f.awaitEvent(nameOf(0), "DriftMended")
	f.awaitEvent(nameOf(1), "DriftMended")
	config, err := configs.Get(f.ctx, nameOf(0), metav1.GetOptions{})
	require.NoError(f.t, err)
	assert.Equal(f.t, "hello", config.Data["greeting"])
	assert.True(f.t, f.available(f.planes[1])[nameOf(1)])
}

// awaitReason returns the Release once its condition has that reason for its present spec.
func (f *fleet) awaitReason(name, reason string) *Release {
	f.t.Helper()
	rel := &Release{}
	f.await(name+" to be "+reason, func() bool {
		require.NoError(f.t, f.Get(f.ctx, client.ObjectKey{Namespace: f.ns, Name: name}, rel))
		ready := meta.FindStatusCondition(rel.Status.Conditions, conditionReady)
		return ready != nil && ready.Reason == reason && ready.ObservedGeneration == rel.Generation
	})
	return rel
}

func (f *fleet) checkFailuresAreReported() {
	set := func(field, value string) error {
		return f.Patch(f.ctx, &Release{ObjectMeta: f.meta(nameOf(3))}, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{%q:%q}}`, field, value)))
	}
	before := f.awaitReason(nameOf(3), "Deployed").Status.Revision
	require.ErrorContains(f.t, set("kubeconfigSecret", ""), "cannot move to another cluster")
	require.NoError(f.t, set("manifests", "kind: ["))
	f.awaitReason(nameOf(3), "Invalid")
	require.NoError(f.t, set("manifests", webManifests(nameOf(3), testcluster.ImageInvalid)))
	broken := f.awaitReason(nameOf(3), "NotReady")
	assert.Contains(f.t, broken.Status.Conditions[0].Message, "InvalidImageName")
	assert.Equal(f.t, before, broken.Status.Revision)
	f.awaitEvent(nameOf(3), "NotReady")
	require.NoError(f.t, set("manifests", webManifests(nameOf(3), testcluster.ImageReady+":v2")))
	assert.Greater(f.t, f.awaitReason(nameOf(3), "Deployed").Status.Revision, before)

	// It never reaches a cluster, so nothing holds up its deletion later.
	require.NoError(f.t, f.Create(f.ctx, &Release{ObjectMeta: f.meta("lost"), Spec: ReleaseSpec{Manifests: "{}", KubeconfigSecret: "absent"}}))
	assert.Empty(f.t, f.awaitReason("lost", "BadKubeconfig").Finalizers)
}

func (f *fleet) checkDeletionUninstalls() {
	require.NoError(f.t, f.DeleteAllOf(f.ctx, &Release{}, client.InNamespace(f.ns)))
	f.await("all Releases to go", func() bool { return f.count(func(Release) bool { return true }) == 0 })
	for _, p := range f.planes {
		assert.Empty(f.t, f.available(p))
		left, err := p.davit.List(f.ctx, release.Query{Namespace: f.ns})
		require.NoError(f.t, err)
		assert.Empty(f.t, left)
	}
}
