package helm_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

// site is a namespace that both helm and davit work in, on a release named web.
type site struct {
	*testcluster.Cluster
	t        *testing.T
	key      release.Key
	client   *davit.Client
	requests *faults.Transport
	command  func(args ...string) *exec.Cmd
}

func newSite(t *testing.T, environment ...string) *site {
	t.Helper()
	s := &site{Cluster: env.Get(t), t: t}
	s.key = release.Key{Namespace: s.Namespace(t), Name: "web"}
	s.command = helmCommand(t, append(environment, "KUBECONFIG="+s.Kubeconfig(t), "HELM_NAMESPACE="+s.key.Namespace)...)
	cfg, requests := faults.Wrap(s.Config())
	client, err := davit.New(cfg, davit.WithWait(true, wait.WithSettle(0)))
	require.NoError(t, err)
	s.client, s.requests = client, requests
	return s
}

func (s *site) helm(args ...string) string {
	s.t.Helper()
	return string(output(s.t, s.command(args...)))
}

func (s *site) history() (lines []string) {
	s.t.Helper()
	history, err := s.client.History(s.t.Context(), s.key)
	require.NoError(s.t, err)
	for _, r := range history {
		lines = append(lines, fmt.Sprint(r.Revision, " ", r.Operation, " ", r.Status))
	}
	return lines
}

func (s *site) deployment() *appsv1.Deployment {
	s.t.Helper()
	d, err := s.Typed.AppsV1().Deployments(s.key.Namespace).Get(s.t.Context(), "web-web", metav1.GetOptions{})
	require.NoError(s.t, err)
	return d
}

func (s *site) pods() (uids []types.UID) {
	s.t.Helper()
	list, err := s.Typed.CoreV1().Pods(s.key.Namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/instance=web"})
	require.NoError(s.t, err)
	for _, pod := range list.Items {
		uids = append(uids, pod.UID)
	}
	return uids
}

func (s *site) config() map[string]string {
	s.t.Helper()
	cm, err := s.Typed.CoreV1().ConfigMaps(s.key.Namespace).Get(s.t.Context(), "web-web", metav1.GetOptions{})
	require.NoError(s.t, err)
	return cm.Data
}

// withoutCRDs copies the chart for the tests that must not share its CRD.
func withoutCRDs(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(shop)))
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "crds")))
	return dir
}

func TestImportUpgradeAndRollBack(t *testing.T) {
	t.Parallel()
	// Helm 4 applies on the server by default; Helm 3 patched from the client.
	for name, chart := range map[string]string{"--server-side=true": shop, "--server-side=false": withoutCRDs(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, ctx := newSite(t), t.Context()
			s.helm("install", "web", chart, name, "--set=settings.first=yes")
			s.helm("upgrade", "web", chart, name, "--set=settings.second=9007199254740993", "--labels=team=shop", "--description=Second")
			testcluster.Eventually(t, "the pod", func() bool { return s.deployment().Status.ReadyReplicas == 1 })
			before, pods := s.deployment(), s.pods()
			require.Len(t, pods, 1)

			require.NoError(t, helm.Import(ctx, s.client, s.key))
			assert.Equal(t, []string{"1 install superseded", "2 upgrade deployed"}, s.history())
			after := s.deployment()
			assert.Equal(t, before.Generation, after.Generation)
			assert.Equal(t, pods, s.pods())
			assert.Equal(t, "web", after.Labels[release.LabelName])
			for _, entry := range after.ManagedFields {
				assert.NotEqual(t, "helm", entry.Manager)
			}
			assert.Contains(t, s.helm("list", "--short"), "web", "Helm's records stay")

			rel, err := s.client.Get(ctx, s.key, 0)
			require.NoError(t, err)
			assert.Equal(t, manifest.Values{"settings": manifest.Values{"second": int64(9007199254740993)}}, rel.Values)
			assert.Equal(t, manifest.Info{Name: "shop", Version: "1.2.0", AppVersion: "7.0"}, rel.Source)
			assert.Equal(t, "Second", rel.Description)
			assert.Equal(t, "Shop web is open.\n", rel.Notes)
			assert.Equal(t, map[string]string{"team": "shop"}, rel.Labels)
			assert.WithinDuration(t, before.CreationTimestamp.Time, rel.Started, 10*time.Minute)
			rendered := render(t, helm.Chart(chart), manifest.Input{
				Name: "web", Namespace: s.key.Namespace, Revision: 2, IsUpgrade: true, ServerVersion: "v1.34.3", Values: rel.Values,
			})
			assert.ElementsMatch(t, origins(rendered.Objects()), origins(rel.Objects()))
			assert.Len(t, rel.Hooks, len(rendered.Hooks))

			s.requests.Reset()
			require.NoError(t, helm.Import(ctx, s.client, s.key))
			assert.Empty(t, s.requests.Writes(), "a second import")
			drift, err := s.client.Drift(ctx, s.key)
			require.NoError(t, err)
			var diff strings.Builder
			require.NoError(t, drift.WriteDiff(&diff))
			assert.True(t, drift.Empty(), "%s\n%s", drift, &diff)

			_, err = s.Typed.CoreV1().ConfigMaps(s.key.Namespace).Patch(ctx, "web-web", types.MergePatchType,
				[]byte(`{"data":{"colour":"red"}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			drift, err = s.client.Drift(ctx, s.key)
			require.NoError(t, err)
			assert.Equal(t, 1, drift.Count(release.ActionUpdate))

			_, err = upgrade.New(s.client).Upgrade(ctx, s.key, helm.Chart(chart), davit.WithValues(manifest.Values{}))
			require.NoError(t, err)
			assert.NotContains(t, s.config(), "second", "a field that Helm wrote goes when the chart drops it")

			_, err = rollback.New(s.client).Rollback(ctx, s.key, 1)
			require.NoError(t, err)
			assert.Equal(t, "yes", s.config()["first"])
			assert.Equal(t, pods, s.pods())

			for range 2 {
				require.NoError(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)))
			}
			assert.Equal(t, []string{"1 install superseded", "2 upgrade superseded", "3 upgrade superseded", "4 rollback deployed"}, s.history())
			assert.Empty(t, s.helm("list", "--short"))

			_, err = install.New(s.client).Uninstall(ctx, s.key)
			require.NoError(t, err)
			_, err = s.Typed.AppsV1().Deployments(s.key.Namespace).Get(ctx, "web-web", metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), err)
			_, err = s.Typed.CoreV1().Secrets(s.key.Namespace).Get(ctx, "web-web", metav1.GetOptions{})
			assert.NoError(t, err, "the chart marks the Secret to be kept")
			_, err = s.Typed.BatchV1().Jobs(s.key.Namespace).Get(ctx, "web-migrate", metav1.GetOptions{})
			assert.True(t, apierrors.IsNotFound(err), "hooks go with the release: %v", err)
		})
	}
}

func origins(objects []manifest.Object) (all []string) {
	for _, obj := range objects {
		all = append(all, obj.GetKind()+" "+obj.Origin.File)
	}
	return all
}

func TestImportStuckRelease(t *testing.T) {
	t.Parallel()
	s, chart, ctx := newSite(t, "HELM_DRIVER=configmap"), withoutCRDs(t), t.Context()
	s.helm("install", "web", chart, "--no-hooks")
	stuck := s.command("upgrade", "web", chart, "--no-hooks", "--wait", "--set=tags.fast=true,image="+testcluster.ImageHeld)
	require.NoError(t, stuck.Start())
	testcluster.Eventually(t, "helm to apply the upgrade", func() bool { return s.deployment().Generation > 1 })
	require.NoError(t, stuck.Process.Kill())
	require.Error(t, stuck.Wait())
	refusal, err := s.command("upgrade", "web", chart).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(refusal), "another operation")

	require.NoError(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)))
	assert.Equal(t, []string{"1 install deployed", "2 upgrade interrupted"}, s.history())
	assert.Empty(t, s.helm("list", "--short"))

	_, err = rollback.New(s.client).Rollback(ctx, s.key, rollback.Previous)
	require.NoError(t, err)
	assert.Equal(t, "sim.test/ready:v1", s.deployment().Spec.Template.Spec.Containers[0].Image)
	_, err = s.Typed.CoreV1().Services(s.key.Namespace).Get(ctx, "web-cache", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "what the stuck upgrade added is pruned: %v", err)
}

func TestImportUninstalledRelease(t *testing.T) {
	t.Parallel()
	s, chart := newSite(t), withoutCRDs(t)
	s.helm("install", "web", chart, "--no-hooks")
	s.helm("uninstall", "web", "--no-hooks", "--keep-history")

	require.NoError(t, helm.Import(t.Context(), s.client, s.key))
	assert.Equal(t, []string{"1 uninstall uninstalled"}, s.history())
	_, err := install.New(s.client).Install(t.Context(), s.key, helm.Chart(chart))
	require.NoError(t, err, "the Secret that Helm kept is the release's again")
}

// store writes a record as Helm 3 does.
func (s *site) store(revision int, status, description, objects string) {
	s.t.Helper()
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := fmt.Fprintf(w, `{"name":"web","version":%d,"manifest":%q,"chart":{"metadata":{"name":"app","version":"1.0.0"}},
		"info":{"first_deployed":"","last_deployed":"2024-03-01T10:00:00.5+01:00","deleted":"","status":%q,"description":%q}}`,
		revision, objects, status, description)
	require.NoError(s.t, err)
	require.NoError(s.t, w.Close())
	s.storeText(revision, base64.StdEncoding.EncodeToString(zipped.Bytes()))
}

func (s *site) storeText(revision int, text string) {
	s.t.Helper()
	_, err := s.Typed.CoreV1().Secrets(s.key.Namespace).Create(s.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("sh.helm.release.v1.web.v", revision), Labels: map[string]string{"owner": "helm", "name": "web"}},
		StringData: map[string]string{"release": text},
	}, metav1.CreateOptions{})
	require.NoError(s.t, err)
}

func TestImportUntidyHistory(t *testing.T) {
	t.Parallel()
	s, good := newSite(t), "---\n# Source: app/templates/config.yaml\n"+configMap("a: b")
	s.store(8, "deployed", "Upgrade complete", good)
	s.store(9, "superseded", `Upgrade "web" failed: context deadline exceeded`, good)
	s.store(10, "deployed", "Rollback to 8", good)
	s.store(11, "failed", `Upgrade "web" failed: cannot patch`, good+"---\nkind: [")

	require.NoError(t, helm.Import(t.Context(), s.client, s.key))
	assert.Equal(t, []string{"8 upgrade superseded", "9 upgrade failed", "10 rollback deployed", "11 upgrade failed"}, s.history())
	rel, err := s.client.Get(t.Context(), s.key, 10)
	require.NoError(t, err)
	assert.Equal(t, 8, rel.RolledBackTo)
	assert.WithinDuration(t, time.Date(2024, 3, 1, 9, 0, 0, 0, time.UTC), rel.Started, time.Second)
}

func TestImportRefusals(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	assert.ErrorIs(t, helm.Import(ctx, s.client, s.key), release.ErrNotFound)
	assert.ErrorIs(t, helm.Import(ctx, s.client, release.Key{Namespace: s.key.Namespace, Name: "a,b"}), release.ErrInvalid)

	s.store(1, "deployed", "Install complete", configMap("a: b"))
	s.storeText(2, "damaged")
	s.requests.Reset()
	assert.ErrorContains(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)), "Secret/sh.helm.release.v1.web.v2")
	assert.Empty(t, s.requests.Writes())

	secrets := s.Typed.CoreV1().Secrets(s.key.Namespace)
	require.NoError(t, secrets.Delete(ctx, "sh.helm.release.v1.web.v2", metav1.DeleteOptions{}))
	_, err := install.New(s.client).Install(ctx, s.key, manifest.YAML([]byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}")))
	require.NoError(t, err)
	assert.ErrorIs(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)), release.ErrExists, "davit has another release of that name")
	_, err = secrets.Get(ctx, "sh.helm.release.v1.web.v1", metav1.GetOptions{})
	assert.NoError(t, err)
}

func TestImportOfADottedName(t *testing.T) {
	t.Parallel()
	s, ctx, chart := newSite(t), t.Context(), t.TempDir()
	require.NoError(t, os.CopyFS(chart, chartFS("1.0.0", "templates/config.yaml",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {v: '{{ .Values.v }}'}}")))
	// The records of the one have names that start like those of the others.
	names := []string{"shop.example", "shop", "shop.example.v1"}
	for _, name := range names {
		s.helm("install", name, chart, "--set=v=1")
		require.NoError(t, helm.Import(ctx, s.client, release.Key{Namespace: s.key.Namespace, Name: name}, helm.WithRemoveRecords(true)))
	}
	for _, s.key.Name = range names {
		_, err := upgrade.New(s.client).Upgrade(ctx, s.key, helm.Chart(chart), davit.WithValues(manifest.Values{"v": s.key.Name}))
		require.NoError(t, err)
		live, err := s.Typed.CoreV1().ConfigMaps(s.key.Namespace).Get(ctx, s.key.Name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, s.key.Name, live.Data["v"])
		_, err = rollback.New(s.client).Rollback(ctx, s.key, 0)
		require.NoError(t, err)
		assert.Equal(t, []string{"1 install superseded", "2 upgrade superseded", "3 rollback deployed"}, s.history())
		_, err = install.New(s.client).Uninstall(ctx, s.key)
		require.NoError(t, err)
	}
	for _, s.key.Name = range []string{"shop..example", ".shop", "shop.", "shop.-a"} {
		assert.ErrorIs(t, helm.Import(ctx, s.client, s.key), release.ErrInvalid, s.key.Name)
	}
}

func TestImportRemovesRecordsOnlyForReal(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"secret", "configmap"} {
		s, ctx := newSite(t, "HELM_DRIVER="+driver), t.Context()
		s.helm("install", "web", withoutCRDs(t))
		dry, err := davit.NewForCluster(s.client.Cluster(), davit.WithDryRun(true))
		require.NoError(t, err)
		require.NoError(t, helm.Import(ctx, dry, s.key, helm.WithRemoveRecords(true), nil))
		require.Contains(t, s.helm("list", "--short"), "web", "after a dry run")

		remove := s.requests.Intercept(gateway404(http.MethodDelete, "sh.helm.release"))
		require.ErrorContains(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)), "could not be removed")
		remove()
		require.NoError(t, helm.Import(ctx, s.client, s.key, helm.WithRemoveRecords(true)))
		assert.Empty(t, s.helm("list", "--short"))
	}
	assert.ErrorIs(t, helm.Import(t.Context(), nil, release.Key{}), manifest.ErrInvalid)
}
