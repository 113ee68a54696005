package scenario

import (
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
)

// These are faults that take two features, or two runs, to show.

func (w *world) rolledBack(_ *release.Result, err error) {
	w.Helper()
	var undone *release.RollbackError
	require.ErrorAs(w, err, &undone)
	require.NoError(w, undone.RollbackErr)
}

func TestUndoingNeverDeletesWhatWasThereBefore(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "0"), claim("data"), crd(sizeField))
	w.must(w.upgrade(w.source(cm("a", "1"), crd(sizeField)), davit.WithSkipCRDs(true)))
	w.create("kubectl-create", deployment("theirs", good))
	options := []upgrade.Option{davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned), davit.WithRecreate(true), davit.WithAllowDataLoss(true), davit.WithSkipCRDs(true)}
	for i := range 2 {
		w.rolledBack(w.upgrade(w.source(cm("a", "2"), meta(claim("data"), fmt.Sprintf("labels: {try: '%d'}", i)), crd(sizeField),
			reselected(deployment("theirs", fmt.Sprint(bad, ":", i)))), options...))
		for _, id := range []string{"deploy/theirs", "pvc/data", widgets} {
			assert.True(t, w.exists(id), "%s after try %d", id, i)
		}
	}
}

func TestWhatAnEarlierRunKeptShieldsItsNamespace(t *testing.T) {
	w := begin(t)
	w.key.Namespace += "-home"
	w.must(w.install(w.source(cm("a", "1"), annotated(cm("precious", "1"), "davit.dev/prune: keep")), davit.WithCreateNamespace(true)))
	w.deploy(cm("a", "2"))
	for range 2 {
		assert.Contains(t, w.change(w.must(w.uninstall(davit.WithAllowDataLoss(true))).Plan, "Namespace/$NS").Reason, "precious")
	}
	assert.True(t, w.exists("ns/$NS"))
}

func TestHooksSpareWhatIsCreateOnlyOrAdopted(t *testing.T) {
	w := begin(t)
	password := func(v string) string {
		return hook(cm("password", v), "pre-install,pre-upgrade", `davit.dev/create-only: "true"`)
	}
	w.create("someone", cm("theirs", "0"))
	before := w.uid("cm/theirs")
	w.rolledBack(w.install(w.source(hook(cm("theirs", "1"), "pre-install", ""), deployment("web", bad)), davit.WithAtomic(true), davit.WithAdoption(release.AdoptUnowned)))
	assert.Equal(t, before, w.uid("cm/theirs"))
	w.deploy(cm("a", "1"), password("first"))
	w.deploy(cm("a", "2"), password("second"))
	assert.Equal(t, "first", w.field("cm/password", "data.v"))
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

func TestFailedRollbackKeepsItsTarget(t *testing.T) {
	w := begin(t, davit.WithMaxHistory(2))
	w.deploy(cm("a", "1"))
	w.deploy(cm("a", "2"))
	lift := w.forbid("UPDATE", "a")
	for range 2 {
		_ = w.fails(w.rollback(rollback.Previous, davit.WithPreflight(false)))
	}
	lift()
	w.must(w.rollback(rollback.Previous))
	assert.Equal(t, []string{"a=1"}, w.configs())
}

func TestRepeatedUninstallSkipsHooksThatHaveRun(t *testing.T) {
	var steps []string
	w := begin(t, trace(&steps))
	w.deploy(meta(cm("held", "1"), "finalizers: [example.test/hold]"), cm("needed", "1"),
		hook(container(job("drain", testcluster.ImageNeedsConfig), "envFrom: [{configMapRef: {name: needed}}]"), "pre-uninstall", ""))
	assert.ErrorContains(t, w.fails(w.uninstall(davit.WithTimeout(12*time.Second))), "example.test/hold")
	w.edit("someone", "cm/held", "metadata: {finalizers: null}")
	w.must(w.uninstall())
	assert.Equal(t, 1, strings.Count(strings.Join(steps, ","), "pre-uninstall drain"))
	assert.Nil(t, w.get("job/drain"))
}

func TestReleaseIsWholeAfterAFailedPreUninstallHook(t *testing.T) {
	w := begin(t)
	refuse := hook(job("refuse", testcluster.ImageFail), "pre-uninstall", "")
	w.deploy(cm("a", "1"), refuse)
	_ = w.fails(w.uninstall())
	res, err := w.upgrade(w.source(cm("a", "2"), deployment("web", bad)), davit.WithAtomic(true))
	w.rolledBack(res, err)
	assert.Equal(t, release.OperationUpgrade, res.Release.Operation)
	assert.Equal(t, []string{"a=1"}, w.configs())
}

func TestRollbackAfterAClaimHasGrown(t *testing.T) {
	w := begin(t)
	w.create("admin", "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.test/none, allowVolumeExpansion: true}")
	small := spec(claim("data"), "storageClassName: $NS")
	w.deploy(small, deployment("web", good))
	w.rolledBack(w.upgrade(w.source(strings.Replace(small, "1Gi", "2Gi", 1), deployment("web", bad)), davit.WithAtomic(true)))
	assert.Equal(t, "2Gi", w.field("pvc/data", "spec.resources.requests.storage"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), good)
}

func TestJobThatFailedUnobservedRunsAgain(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.source(cm("a", "1"), job("once", held)), davit.WithWait(false)))
	first := w.uid("job/once")
	w.cluster.Behave(t, w.key.Namespace, "job-name=once", testcluster.ImageFail)
	next := w.source(cm("a", "2"), job("once", held))
	_ = w.fails(w.upgrade(next))
	w.must(w.upgrade(next, davit.WithWait(false)))
	assert.NotEqual(t, first, w.uid("job/once"))
}

func TestFullQuotaBlocksNeitherAHookNorAnUninstall(t *testing.T) {
	w := begin(t)
	again := hook(job("again", good), "pre-install,pre-upgrade", "")
	w.deploy(cm("a", "1"), again)
	limit := func(name, hard string) {
		w.create("admin", fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: %s}, spec: {hard: {%s}}}", name, hard))
		testcluster.Eventually(t, "the quota to count", func() bool { return w.field("quota/"+name, "status.used") != "<nil>" })
	}
	limit("jobs", "count/jobs.batch: 1")
	w.deploy(cm("a", "2"), again)
	limit("secrets", "secrets: 0")
	w.must(w.uninstall())
	assert.Empty(t, w.records())
}

func TestIgnoredFieldOfANewContainerIsSet(t *testing.T) {
	w := begin(t)
	one := annotated(deployment("web", good), `davit.dev/ignore-fields: "spec.template.spec.containers[name=side].image"`)
	with := func(image string) string {
		return strings.Replace(one, "containers: [", "containers: [{name: side, image: "+image+"}, ", 1)
	}
	w.deploy(one)
	w.deploy(with("first"))
	w.deploy(with("second"))
	assert.Contains(t, w.field("deploy/web", "spec.template"), "image:first")
}

func TestRenamedServiceKeepsItsNodePort(t *testing.T) {
	w := begin(t)
	fixed := func(name string) string {
		return spec(strings.Replace(service(name), "port: 443", "port: 443, nodePort: 30011", 1), "type: NodePort")
	}
	w.deploy(fixed("old"))
	assert.NotEmpty(t, w.change(w.deploy(fixed("new")).Plan, "Service/new").Preparations)
	assert.Nil(t, w.get("svc/old"))
}

func TestDroppingRepeatsKeepsTheMeaning(t *testing.T) {
	w := begin(t)
	web := strings.Replace(container(deployment("web", good), `env: [{name: A, value: "1"}, {name: C, value: "1"}, {name: B, value: "$(A)"}, {name: A, value: "2"}, {name: C, value: "$(B)"}],
  ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 80}]`),
		"containers:", "hostAliases: [{ip: 127.0.0.1, hostnames: [a]}, {ip: 127.0.0.1, hostnames: [b]}], containers:", 1)
	assert.ErrorContains(t, w.fails(w.install(w.source(web, strings.Replace(service("web"), "port: 443", "port: 443, targetPort: http", 1)))), "the port named http")
	w.deploy(web)
	template := w.field("deploy/web", "spec.template")
	assert.Contains(t, template, "env:[map[name:A value:2] map[name:B value:$(A)] map[name:C value:$(B)]]")
	assert.Contains(t, template, "hostnames:[a b]")
}

func TestNamespaceThatSomeoneElseCreatesMeanwhile(t *testing.T) {
	w := begin(t, davit.WithLogger((*slog.Logger)(nil)))
	w.key.Namespace += "-raced"
	w.must(w.install(w.source(cm("a", "1")), davit.WithCreateNamespace(true), davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventPlanned {
			w.must(w.named("other").install(w.source(cm("b", "1")), davit.WithCreateNamespace(true)))
		}
	})))
	assert.Equal(t, []string{"a=1", "b=1"}, w.configs())
}

func TestInstallWithOtherMetadataRunsNoHook(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.edition(1)))
	res := w.must(w.install(w.edition(1), davit.WithDescription("again")))
	assert.True(t, res.Plan.Empty())
	assert.Equal(t, "again", res.Release.Description)
}

func TestEventCallbackPanicsOnTheCallersGoroutine(t *testing.T) {
	w := begin(t)
	assert.Panics(t, func() {
		_, _ = w.install(w.edition(1), davit.WithEvents(func(e release.Event) {
			if e.Type == release.EventObject {
				panic("the caller's")
			}
		}))
	})
	w.must(w.upgrade(w.edition(2), davit.WithLockTimeout(0)))
	w.holds(2)
}
