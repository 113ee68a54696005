package backup_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
)

// probe has defaults that the server fills in, which must go when it does.
const probe = "readinessProbe: {httpGet: {port: 80}}"

func (s *site) history() []release.Summary {
	s.Helper()
	history, err := s.client.History(s.Context(), s.key())
	require.NoError(s, err)
	return history
}

func (s *site) uninstall(opts ...install.UninstallOption) {
	s.Helper()
	_, err := install.New(s.client).Uninstall(s.Context(), s.key(), opts...)
	require.NoError(s, err)
}

func (s *site) requireWorksAsBefore(history []release.Summary, second ...string) {
	s.Helper()
	require.Equal(s, history, s.history())
	s.requireNoDrift()
	cfg, requests := faults.Wrap(s.cluster.Config())
	assert.False(s, s.via(cfg).deploy(second...).Changed)
	for _, r := range requests.Requests() {
		assert.False(s, r.DryRun || r.Write, "the fingerprints are recorded, so nothing is in doubt: %s", r)
	}
	_, err := rollback.New(s.client).Rollback(s.Context(), s.key(), rollback.Previous)
	require.NoError(s, err)
	assert.Equal(s, "1", s.field("cm", "app", "data.value"))
	assert.False(s, s.exists("cm", "extra"))
	assert.NotContains(s, s.field("deploy", "web", "spec.template.spec.containers"), "readinessProbe")
}

func TestReleaseComesBackWhole(t *testing.T) {
	first := []string{configMap("app", "1"), deployment("web", "")}
	second := []string{configMap("app", "2"), configMap("extra", ""), deployment("web", probe)}
	t.Run("in an empty cluster", func(t *testing.T) {
		s := newSite(t)
		s.deploy(first...)
		s.deploy(second...)
		s.save(backup.Release(s.key()))
		there := s.elsewhere()
		report := there.restore()
		assert.Equal(t, 4, report.Count(backup.Created), "three objects and their namespace")
		assert.Equal(t, []backup.ReleaseResult{{ReleaseInfo: backup.ReleaseInfo{Namespace: s.ns, Name: "web", Revision: 2}, Outcome: backup.Created}}, report.Releases)
		assert.Equal(t, "1", there.field("deploy", "web", "status.readyReplicas"), "the restore waits")
		there.requireWorksAsBefore(s.history(), second...)
	})
	t.Run("after its uninstall, from its own namespace", func(t *testing.T) {
		s := newSite(t)
		s = s.in(s.ns + "-home")
		_, err := install.New(s.client).Install(t.Context(), s.key(), manifest.YAML(s.yaml(first...)), davit.WithCreateNamespace(true))
		require.NoError(t, err)
		s.deploy(second...)
		history := s.history()
		nightly := backup.New(s.client, release.Key{Namespace: s.ns, Name: "nightly"})
		_, err = nightly.Save(t.Context(), backup.Release(s.key()))
		require.NoError(t, err)
		s.uninstall(davit.WithAllowDataLoss(true))
		_, err = nightly.Restore(t.Context())
		require.NoError(t, err)
		s.requireWorksAsBefore(history, second...)
	})
}

func TestDriftFromBeforeTheSaveStillShows(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"))
	s.patch("cm", "app", `{"data":{"value":"edited"}}`)
	s.save(backup.Release(s.key()))
	there := s.elsewhere()
	there.restore()
	plan, err := there.client.Drift(t.Context(), s.key())
	require.NoError(t, err)
	require.Len(t, plan.Changes[0].Diff, 1)
	assert.Equal(t, "controller", plan.Changes[0].Diff[0].Manager)
}

func TestFilledSecretSurvivesRestoreAndUpgrade(t *testing.T) {
	s := newSite(t)
	secret := `{apiVersion: v1, kind: Secret, metadata: {name: cert, labels: {version: v%d}}, data: {placeholder: ""}}`
	s.deploy(fmt.Sprintf(secret, 1))
	s.patch("secret", "cert", `{"data":{"placeholder":"a2V5","added":"Y2VydA=="}}`)
	s.save(backup.Release(s.key()))
	there := s.elsewhere()
	there.restore()
	there.deploy(fmt.Sprintf(secret, 2))
	assert.Equal(t, "map[added:Y2VydA== placeholder:a2V5]", there.field("secret", "cert", "data"))
	assert.Equal(t, "v2", there.field("secret", "cert", "metadata.labels.version"))
}

func TestFinishedJobsOfAReleaseDoNotRunAgain(t *testing.T) {
	s := newSite(t)
	objects := []string{job("setup", testcluster.ImageReady, ""), job("expiring", testcluster.ImageReady, "ttlSecondsAfterFinished: 3600"),
		`{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {davit.dev/hook: pre-install}},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: sim.test/ready}]}}}}`}
	s.deploy(objects...)
	s.save(backup.Release(s.key()))
	there := s.elsewhere()
	got := outcomes(there.restore())
	assert.Equal(t, backup.Skipped, got["Job/hook"])
	assert.Equal(t, backup.Skipped, got["Job/expiring"])
	there.requireNoDrift()
	assert.False(t, there.deploy(objects...).Changed)
	assert.Equal(t, s.field("job", "setup", "status.completionTime"), there.field("job", "setup", "status.completionTime"))
	assert.Equal(t, backup.Unchanged, outcomes(there.restore())["Job/setup"])

	// Once the controller has run a later Job, it has seen the restored one too.
	there.create(nil, job("later", testcluster.ImageReady, ""))
	testcluster.Eventually(t, "a later Job", func() bool { return there.field("job", "later", "status.succeeded") == "1" })
	pods, err := there.resource("pods").List(t.Context(), metav1.ListOptions{LabelSelector: "job-name!=later"})
	require.NoError(t, err)
	assert.Empty(t, pods.Items)
}

const (
	service = "{apiVersion: v1, kind: Service, metadata: {name: operator}, spec: {selector: {app: operator}, ports: [{port: 443}]}}"
	webhook = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %[1]s}, webhooks: [{
  name: check.example.com, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Fail,
  clientConfig: {service: {namespace: $NS, name: operator}},
  rules: [{apiGroups: [%[1]s.example.com], apiVersions: ["*"], resources: ["*"], operations: ["*"]}]}]}`
)

func TestOperatorComesBackWithItsUsersResources(t *testing.T) {
	s := newSite(t)
	// Stored in v1 and preferred in v2, with a conversion webhook that, like the other, never answers.
	crd := `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example.com}, spec: {
  group: $NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [
    {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}},
    {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}], %s}}`
	s.deploy(fmt.Sprintf(crd, ""), deployment("operator", ""), service)
	users := s.in(s.cluster.Namespace(t))
	v1 := func(in *site) (size any, err error) {
		obj, err := in.cluster.Dynamic.Resource(gvr(s.ns+".example.com", "widgets")).Namespace(users.ns).Get(t.Context(), "mine", metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return obj.Object["spec"], nil
	}
	objects, _, err := manifest.Parse("test", s.yaml(widget("mine")))
	require.NoError(t, err)
	_, err = s.cluster.Dynamic.Resource(gvr(s.ns+".example.com", "widgets")).Namespace(users.ns).Create(t.Context(), objects[0].Unstructured, metav1.CreateOptions{})
	require.NoError(t, err)
	conversion := "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: operator}}}}"
	s.deploy(fmt.Sprintf(crd, conversion), deployment("operator", ""), service, fmt.Sprintf(webhook, s.ns))
	s.save(backup.Release(s.key()))

	there := s.elsewhere()
	dry := there.restore(davit.WithDryRun(true))
	assert.Equal(t, len(dry.Objects), dry.Count(backup.Created))
	assert.False(t, there.exists("namespace", s.ns))

	assert.Equal(t, outcomes(dry), outcomes(there.restore()))
	spec, err := v1(there)
	require.NoError(t, err)
	assert.Equal(t, map[string]any{"size": int64(9007199254740993)}, spec)
	assert.True(t, there.exists("validatingwebhookconfigurations", s.ns))
	there.requireNoDrift()
	assert.Equal(t, 5, there.restore().Count(backup.Unchanged))
}

func TestNamespaceMapping(t *testing.T) {
	s := newSite(t)
	version := func(value string) []string {
		return []string{configMap("app", value), service, fmt.Sprintf(webhook, s.ns), job("setup", testcluster.ImageReady, "ttlSecondsAfterFinished: 3600"),
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: ` + s.ns + `},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view},
  subjects: [{kind: ServiceAccount, name: default, namespace: $NS}, {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:serviceaccounts:$NS"}]}`}
	}
	s.deploy(version("1")...)
	s.deploy(version("2")...)
	s.save(backup.Release(s.key()))
	there := s.elsewhere().in(s.ns + "-new")
	mapped := backup.WithNamespaceMap(map[string]string{s.ns: there.ns})
	there.restore(mapped)

	assert.False(t, there.exists("namespace", s.ns))
	subjects := there.field("clusterrolebinding", s.ns, "subjects")
	assert.Contains(t, subjects, "namespace:"+there.ns+"]")
	assert.Contains(t, subjects, "system:serviceaccounts:"+there.ns+"]")
	assert.Contains(t, there.field("validatingwebhookconfigurations", s.ns, "webhooks"), "namespace:"+there.ns+" ")
	there.requireNoDrift()
	assert.Equal(t, 2, there.deploy(version("2")...).Release.Revision, "the same manifests in the new namespace are no new revision")
	_, err := rollback.New(there.client).Rollback(t.Context(), there.key(), 1)
	require.NoError(t, err)
	assert.Equal(t, "1", there.field("cm", "app", "data.value"))
	assert.False(t, there.exists("job", "setup"))

	// Beside the original, a copy takes nothing from it.
	got := outcomes(s.restore(mapped, backup.WithOverwrite(true)))
	assert.Equal(t, backup.Differs, got["ClusterRoleBinding/"+s.ns])
	s.requireNoDrift()
}

func TestExistingHistoryIsNeverReplaced(t *testing.T) {
	s := newSite(t)
	s.deploy(configMap("app", "1"), configMap("dropped", ""))
	s.save(backup.Release(s.key()))

	s.remove("cm", "app")
	assert.Equal(t, backup.Unchanged, s.restore().Releases[0].Outcome)
	s.requireNoDrift()

	s.deploy(configMap("app", "2"), configMap("added", ""))
	report := s.restore()
	assert.Equal(t, backup.Differs, report.Releases[0].Outcome)
	assert.Equal(t, 2, report.Count(backup.Skipped))
	assert.False(t, s.exists("cm", "dropped"))

	report = s.restore(backup.WithOverwrite(true))
	assert.Equal(t, backup.Updated, report.Releases[0].Outcome)
	assert.Contains(t, report.Warnings[0], "its next upgrade prunes")
	assert.Equal(t, "1", s.field("cm", "app", "data.value"))
	assert.Equal(t, 2, s.restore(backup.WithOverwrite(true)).Count(backup.Unchanged))
	history := s.history()
	require.Len(t, history, 3)
	assert.Equal(t, release.OperationRestore, history[2].Operation)
	assert.Equal(t, release.StatusDeployed, history[2].Status)
	assert.Equal(t, 1, s.deploy(configMap("app", "1"), configMap("dropped", "")).Plan.Count(release.ActionDelete))

	s.uninstall(install.WithKeepHistory(true))
	assert.Equal(t, 5, s.restore().Releases[0].Revision)
	s.requireNoDrift()
}

func TestRestoreIsRunAgainAfterACrash(t *testing.T) {
	s := newSite(t)
	parent := configMap("app", "1")
	objects := []string{parent, job("setup", testcluster.ImageReady, "")}
	s.deploy(objects...)
	s.create(s.get("cm", "app"), "{apiVersion: v1, kind: Secret, metadata: {name: child}}")
	s.save(backup.Namespace(s.ns))
	restoreAs := func(k int) (*site, backup.RestoreOption) {
		there := s.elsewhere().in(fmt.Sprintf("%s-%d", s.ns, k))
		return there, backup.WithNamespaceMap(map[string]string{s.ns: there.ns})
	}
	there, mapped := restoreAs(0)
	cfg, requests := faults.Wrap(there.cluster.Config())
	there.via(cfg).restore(mapped)
	require.Greater(t, len(requests.Writes()), 10)

	for k := 1; k <= len(requests.Writes()); k++ {
		t.Run(fmt.Sprint("after write ", k), func(t *testing.T) {
			t.Parallel()
			there, mapped := restoreAs(k)
			there.T = t
			die, _ := faults.DieAfterWrite(k)
			cfg, _ := faults.Wrap(there.cluster.Config(), die)
			_, _ = there.via(cfg, davit.WithLockTTL(time.Second)).backup().Restore(t.Context(), mapped) // it may get through
			assert.Zero(t, there.restore(mapped).Count(backup.Differs))
			assert.Len(t, there.history(), 1)
			there.requireNoDrift()
			assert.Equal(t, "1", there.field("job", "setup", "status.succeeded"))
			assert.Equal(t, "false", there.field("job", "setup", "spec.suspend"))
			require.Len(t, there.get("secret", "child").GetOwnerReferences(), 1)
			assert.Equal(t, there.get("cm", "app").GetUID(), there.get("secret", "child").GetOwnerReferences()[0].UID)
		})
	}
}
