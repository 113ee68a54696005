package scenario

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

func TestBadUpgradeChangesNothing(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), deployment("web", good), spec(service("db"), "clusterIP: None"))
	w.create("someone", cm("theirs", "1"))
	w.traffic.Reset()
	res, err := w.upgrade(w.source(cm("a", "2"), cm("theirs", "2"), reselected(deployment("web", good)), service("db"), spec(deployment("zz", good), "replicas: -1")))
	require.ErrorIs(t, err, release.ErrImmutable)
	require.ErrorIs(t, err, release.ErrInvalid)
	var named []string
	for _, e := range release.ObjectErrors(err) {
		named = append(named, e.Ref.Name)
	}
	assert.ElementsMatch(t, []string{"theirs", "web", "db", "zz"}, named)
	assert.False(t, res.Changed)
	assert.Empty(t, w.objectWrites())
	assert.Equal(t, []release.Status{deployed}, w.statuses())

	w.must(w.upgrade(w.source(service("db")), davit.WithRecreate(true)))
	assert.NotEqual(t, "None", w.field("svc/db", "spec.clusterIP"))
}

func TestServerWarningsReachThePlan(t *testing.T) {
	w := begin(t)
	res := w.deploy(strings.Replace(deployment("web", good), "containers:", "nodeSelector: {beta.kubernetes.io/os: linux}, containers:", 1))
	require.Len(t, res.Plan.Warnings, 1)
	assert.Contains(t, res.Plan.Warnings[0], "deprecated")
}

func TestRightsThatArriveInTheRun(t *testing.T) {
	w := begin(t)
	w.create("admin", "{apiVersion: v1, kind: ResourceQuota, metadata: {name: limit}, spec: {hard: {count/services: 0}}}")
	testcluster.Eventually(t, "the quota to count", func() bool { return w.field("quota/limit", "status.used") != "<nil>" })
	raised := "{apiVersion: v1, kind: ResourceQuota, metadata: {name: limit}, spec: {hard: {count/services: 1}}}"
	assert.ErrorContains(t, w.fails(w.install(w.source(service("web")))), "exceeded quota")
	res := w.must(w.install(w.source(service("web"), raised, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}",
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: runner, containers: [{name: main, image: x}]}}"), davit.WithAdoption(release.AdoptUnowned)))
	assert.Contains(t, w.change(res.Plan, "Service/web").Unverified, "ResourceQuota")
	assert.Contains(t, w.change(res.Plan, "Pod/p").Unverified, "ServiceAccount")
}
