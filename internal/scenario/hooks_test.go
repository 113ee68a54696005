package scenario

import (
	"slices"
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
	"github.com/davit/davit/wait"
)

// trace records the order of hooks, writes and readiness.
func trace(steps *[]string) davit.Option {
	return davit.WithEvents(func(e release.Event) {
		switch {
		case e.Type == release.EventHookStarted:
			*steps = append(*steps, e.Message+" "+e.Ref.Name)
		case e.Type == release.EventObject:
			*steps = append(*steps, string(e.Action)+" "+e.Ref.Name)
		case e.State == wait.Ready && e.Ref.Kind == "Deployment":
			*steps = append(*steps, "ready "+e.Ref.Name)
		}
	})
}

func TestStagesAreReadyInTurn(t *testing.T) {
	var steps []string
	w := begin(t, trace(&steps))
	w.deploy(annotated(cm("late", "1"), `davit.dev/stage: "1"`), deployment("web", testcluster.ImageSlow), annotated(cm("early", "1"), `davit.dev/stage: "-1"`), cm("config", "1"))
	assert.Equal(t, []string{"create early", "create config", "create web", "ready web", "create late"}, steps)
	steps = nil
	w.must(w.uninstall())
	assert.Equal(t, []string{"delete late", "delete web", "delete config", "delete early"}, steps)
}

func TestHooksOfEveryVerb(t *testing.T) {
	var steps []string
	w := begin(t, trace(&steps))
	docs := func(v string) []string {
		return []string{cm("a", v),
			hook(job("second", good), "pre-install,pre-upgrade", `davit.dev/hook-weight: "2"`),
			hook(job("first", good), "pre-install,pre-rollback,pre-uninstall", `davit.dev/hook-weight: "-1", davit.dev/hook-delete: succeeded`),
			hook(job("after", good), "post-install,post-upgrade,post-rollback,post-uninstall", "")}
	}
	expect := func(want ...string) {
		t.Helper()
		assert.Equal(t, want, steps)
		steps = nil
	}
	w.deploy(docs("1")...)
	expect("pre-install first", "pre-install second", "create a", "post-install after")
	w.awaitGone("job/first")
	before := w.uid("job/second")

	w.deploy(docs("1")...)
	expect()
	w.deploy(docs("2")...)
	expect("pre-upgrade second", "update a", "post-upgrade after")
	assert.NotEqual(t, before, w.uid("job/second"))
	w.must(w.rollback(rollback.Previous))
	expect("pre-rollback first", "update a", "post-rollback after")
	w.must(w.upgrade(w.source(docs("3")...), davit.WithHooks(false)))
	expect("update a")
	w.deploy(slices.Delete(docs("3"), 1, 2)...)
	expect("post-upgrade after", "delete second")
	w.must(w.uninstall())
	expect("pre-uninstall first", "delete a", "post-uninstall after", "delete after")
	assert.Nil(t, w.get("job/after"))
}

func TestFailedHookCarriesItsLog(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	err := w.fails(w.upgrade(w.source(cm("a", "2"), hook(job("migrate", testcluster.ImageFail), "pre-upgrade", "davit.dev/hook-delete: failed"))))
	assert.ErrorContains(t, err, "pre-upgrade hook")
	assert.ErrorContains(t, err, testcluster.CrashLog)
	var waited *wait.Error
	require.ErrorAs(t, err, &waited)
	assert.Contains(t, waited.Statuses[0].Causes[0].Log, testcluster.CrashLog)
	assert.Equal(t, []string{"a=1"}, w.configs())
	w.awaitGone("job/migrate")
}

func TestWhatAPreHookNeedsComesFirst(t *testing.T) {
	var steps []string
	w := begin(t, trace(&steps))
	migrate := strings.Replace(container(job("migrate", testcluster.ImageNeedsConfig), "envFrom: [{configMapRef: {name: needed}}]"),
		"restartPolicy", "serviceAccountName: runner, restartPolicy", 1)
	w.deploy(hook(migrate, "pre-install", ""), cm("needed", "1"), cm("other", "1"),
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: role}}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: binding}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: role}, subjects: [{kind: ServiceAccount, name: runner}]}")
	require.Len(t, steps, 6)
	assert.ElementsMatch(t, []string{"create runner", "create role", "create binding", "create needed"}, steps[:4])
	assert.Equal(t, []string{"pre-install migrate", "create other"}, steps[4:])
}

func TestHookDoesNotReplaceAClaimOrAStranger(t *testing.T) {
	w := begin(t)
	scratch := hook(claim("data"), "pre-install,pre-upgrade", "")
	w.deploy(cm("a", "1"), scratch)
	before := w.uid("pvc/data")
	w.deploy(cm("a", "2"), scratch)
	assert.Equal(t, before, w.uid("pvc/data"))

	w.create("someone", cm("theirs", "1"))
	require.ErrorIs(t, w.fails(w.upgrade(w.source(cm("a", "3"), hook(cm("theirs", "2"), "post-upgrade", "")))), release.ErrOwnership)
	assert.Equal(t, []string{"a=2", "theirs=1"}, w.configs())
}

func TestKindSuppliedByAnEarlierStage(t *testing.T) {
	w := begin(t)
	operator := davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventObject && e.Ref.Name == "operator" {
			w.create("operator", strings.Replace(crd(sizeField), "Namespaced", "Cluster", 1))
		}
	})
	docs := []string{deployment("operator", good), annotated(widget("w", "size: 1"), `davit.dev/stage: "1"`)}
	res := w.must(w.install(w.source(docs...), operator))
	assert.NotEmpty(t, w.change(res.Plan, "Widget/w").Unverified)
	before := w.uid("widgets.$NS.test/w")
	w.deploy(docs...)
	assert.Equal(t, before, w.uid("widgets.$NS.test/w"))
	w.must(w.uninstall())
	assert.Nil(t, w.get("widgets.$NS.test/w"))
}

func TestRestart(t *testing.T) {
	w := begin(t)
	web := deployment("web", good)
	w.deploy(web)
	w.must(w.upgrade(w.source(web), davit.WithRestart(true)))
	assert.Equal(t, "2", w.field("deploy/web", "status.observedGeneration"))
	w.noDrift()
	template := w.field("deploy/web", "spec.template")
	w.deploy(meta(web, "labels: {tier: front}"))
	assert.Equal(t, template, w.field("deploy/web", "spec.template"), "the next upgrade does not roll them again")
}

func TestSkipCRDsAndJobs(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), widget("w", "size: 1"))
	w.must(w.upgrade(w.source(crd(sizeField+", more: {type: string}"), widget("w", "size: 2"), job("long", held)),
		davit.WithSkipCRDs(true), davit.WithAllowDataLoss(true), davit.WithWait(true, wait.WithJobs(false))))
	assert.NotContains(t, w.field(widgets, "spec.versions"), "more")
	assert.Equal(t, "2", w.field("widgets.$NS.test/w", "spec.size"))
}

func TestWhatAChartsHookMadeStays(t *testing.T) {
	w := begin(t)
	charts := func(doc string) string { return hook(doc, "pre-install", "helm.sh/hook: pre-install") }
	w.deploy(cm("a", "1"), charts(secret("password", "a: first")), charts(job("setup", good)), hook(cm("plain", "1"), "pre-install", ""))
	w.deploy(cm("a", "2"))
	w.deploy(cm("a", "3"))
	w.must(w.rollback(rollback.Previous))
	assert.True(t, w.exists("secret/password") && w.exists("job/setup"))
	assert.Equal(t, []string{"a=2"}, w.configs(), "a hook that is no chart's is pruned")
	w.noDrift()
	assert.False(t, w.deploy(cm("a", "2")).Changed)

	w.must(w.uninstall())
	assert.False(t, w.exists("secret/password") || w.exists("job/setup"))
}

func TestNewMetadataAloneRunsNoHook(t *testing.T) {
	var steps []string
	w := begin(t)
	src := w.source(cm("a", "1"), hook(cm("hook", "1"), "pre-upgrade,post-upgrade,pre-rollback", ""))
	w.must(w.install(src))
	w = w.with(trace(&steps))
	for i, option := range []upgrade.Option{davit.WithAnnotations(map[string]string{"commit": "abc"}), davit.WithDescription("why"),
		davit.WithLabels(map[string]string{"team": "shop"}), davit.WithOwner("bundle")} {
		planned := w.must(w.upgrade(src, option, davit.WithDryRun(true)))
		res := w.must(w.upgrade(src, option, davit.WithPlanDigest(planned.Plan.Digest)))
		assert.Equal(t, i+2, planned.Release.Revision)
		assert.Equal(t, i+2, res.Release.Revision)
		assert.True(t, res.Changed && res.Plan.Empty())
		assert.False(t, w.must(w.upgrade(src, option)).Changed)
	}
	w.must(w.rollback(5, davit.WithOwner("bundle"), davit.WithDescription("the same")))
	assert.Empty(t, steps)
	rel, err := w.client.Get(t.Context(), w.key, 2)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"commit": "abc"}, rel.Annotations)
	assert.Len(t, rel.Hooks, 1)
	assert.Equal(t, []release.Status{superseded, superseded, superseded, superseded, superseded, deployed}, w.statuses())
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

func TestInstallWithOtherMetadataRunsNoHook(t *testing.T) {
	w := begin(t)
	w.must(w.install(w.edition(1)))
	res := w.must(w.install(w.edition(1), davit.WithDescription("again")))
	assert.True(t, res.Plan.Empty())
	assert.Equal(t, "again", res.Release.Description)
}
