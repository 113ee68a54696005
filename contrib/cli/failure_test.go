package cli_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// mounted returns a user of a tree with options. Unlike a kubeconfig, its configuration gives pod logs.
func (u user) mounted(opts ...cli.Option) user {
	config := cli.WithConfig(func() (*rest.Config, error) { return u.cluster.Config(), nil })
	u.flags, u.tree = nil, func() *cobra.Command {
		return cli.New(append([]cli.Option{config, cli.WithNamespace(u.namespace)}, opts...)...)
	}
	return u
}

func TestFailedRolloutExplainsItself(t *testing.T) {
	t.Parallel()
	u := online(t).mounted()
	good, bad := u.app(deployment("web", testcluster.ImageReady)), u.app(deployment("web", testcluster.ImageCrashLoop))
	u.ok("install", "web", good)

	out := u.fails("Hint: davit rollback returns", "upgrade", "web", bad, "--grace", "1s")
	assert.Regexp(t, `pod web-\S+, container main: CrashLoopBackOff.*\n(.*\n)* +event: .*\n(.*\n)* +log: `+testcluster.CrashLog, out.stderr)
	assert.Contains(t, out.stdout, "STATUS: failed\nREVISION: 2\n")
	assert.NotContains(t, out.stdout+out.stderr, "Usage:")
	assert.Regexp(t, `CrashLoopBackOff\n  pod: web-\S+\n  container: main\n(.*\n)*  log: `+testcluster.CrashLog, u.ok("status", "web").stdout)

	out = u.fails("rolled back to revision 1", "upgrade", "web", bad, "--grace", "1s", "--atomic", "-o", "json")
	assert.NotContains(t, out.stderr, "Hint")
	result := decode[struct {
		Error   string
		Unready []wait.Status
	}](t, out)
	assert.Contains(t, result.Error, "not ready")
	assert.Equal(t, "CrashLoopBackOff", result.Unready[0].Causes[0].Reason)
	assert.Equal(t, "1 superseded, 2 failed, 3 failed, 4 deployed", u.history("web"))
}

func TestWaitFlags(t *testing.T) {
	t.Parallel()
	u := online(t)
	held := u.app(deployment("web", testcluster.ImageHeld))
	u.ok("install", "web", held, "--wait=false")
	u.ok("upgrade", "web", held, "--wait=hookOnly")
	u.fails("Hint: --timeout", "upgrade", "web", held, "--timeout", "3s", "--wait=watcher")
	u.ok("install", "job", u.app(`{apiVersion: batch/v1, kind: Job, metadata: {name: job},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: `+testcluster.ImageHeld+`}]}}}}`), "--wait-for-jobs=false")
}

// Each hint is checked by taking it.
func TestHintsNameTheFlagThatHelps(t *testing.T) {
	t.Parallel()
	u := online(t)
	helps := func(flag string, args ...string) {
		t.Helper()
		u.fails("Hint: "+flag+" ", args...)
		u.ok(append(args, flag)...)
	}
	helps("--install", "upgrade", "web", u.app(configMap("a", "1")))
	u.fails("Hint: davit upgrade changes it", "install", "web", u.app(configMap("a", "2")))
	helps("--adopt=all", "install", "thief", u.app(configMap("a", "1")))
	helps("--create-namespace", "install", "web", u.app(configMap("a", "1")), "-n", u.namespace+"-new")

	_, err := u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "stray"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	helps("--adopt", "install", "stray", u.app(configMap("stray", "1")))

	frozen := func(value string) string {
		return u.app(strings.Replace(configMap("frozen", value), " data:", " immutable: true, data:", 1))
	}
	u.ok("install", "frozen", frozen("1"), "--owner", "shop")
	u.fails("--overwrite-owner takes", "upgrade", "frozen", frozen("1"))
	u.ok("upgrade", "frozen", frozen("1"), "--overwrite-owner", "--owner", "bank")
	helps("--force", "upgrade", "frozen", frozen("2"), "--owner", "bank")
	assert.Equal(t, "2", u.live("frozen", "key"))
	u.fails("Hint: --values and --set are for", "install", "plain", frozen("1"), "--set", "a=b")
}

func TestDataIsKeptUnlessItsLossIsAllowed(t *testing.T) {
	t.Parallel()
	u := online(t).with("--wait=false")
	claim := func(mode string) string {
		return u.app(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [` + mode + `], resources: {requests: {storage: 1Gi}}}}`)
	}
	kept := func() bool {
		live, err := u.cluster.Typed.CoreV1().PersistentVolumeClaims(u.namespace).Get(t.Context(), "data", metav1.GetOptions{})
		return err == nil && live.DeletionTimestamp == nil
	}
	for _, flag := range []string{"--allow-data-loss=false", "--allow-data-loss=", "--allow-data-loss=Namespace"} {
		u.ok("install", "db", claim("ReadWriteOnce"))
		assert.Contains(t, u.ok("uninstall", "db", flag).stdout, "KEPT: PersistentVolumeClaim/")
		require.True(t, kept(), flag)
	}
	u.ok("install", "db", claim("ReadWriteOnce"))
	u.fails("Hint: --allow-data-loss", "upgrade", "db", claim("ReadWriteMany"), "--force")
	assert.Contains(t, u.ok("uninstall", "db", "--dry-run").stderr, "Hint: --allow-data-loss")
	u.ok("uninstall", "db", "--allow-data-loss")
	assert.False(t, kept())
}

func TestLockTimeout(t *testing.T) {
	t.Parallel()
	u := online(t)
	app := u.app(configMap("a", "1"))
	var rival output
	u.mounted(cli.WithClientOptions(davit.WithApproval(func(context.Context, *release.Plan) error {
		rival = u.run("install", "web", app, "--lock-timeout", "1s")
		return nil
	}))).ok("install", "web", app)
	assert.Equal(t, 1, rival.code)
	assert.Regexp(t, `(?s)^queued .* is locked by .*Hint: --lock-timeout`, rival.stderr)
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	u := offline(t)
	broken := u.file("broken.yaml", "kind: [")
	for args, want := range map[string]string{
		"instal":                             "did you mean install",
		"backup craete x":                    "did you mean create",
		"get everything web":                 `unknown command "everything"`,
		"install web":                        "davit install NAME SOURCE",
		"install web app --wait false":       "as in --wait=false",
		"uninstall web --plan-digest=":       "--plan-digest is empty",
		"upgrade web app --backup=":          "--backup is empty",
		"backup create x --release=":         "--release is empty",
		"uninstall web --ignore-not-found":   "no cluster is configured",
		"rollback web --take-ownership":      "no cluster is configured",
		"list --nope":                        "Hint: see davit list --help",
		"list -o xml":                        "use table, json or yaml",
		"install web app --dry-run=maybe":    "use true, false",
		"rollback web latest":                `"latest" is not a number`,
		"install web no/such":                "no/such: no such file",
		"template web " + broken:             broken + ":",
		"template Web_1 " + chart:            "not a valid release name",
		"template web - -f -":                "only once",
		"template web " + chart + " -f no":   "--values: open no",
		"template web " + chart + " --set a": "--set",
		"template web - --version 1":         "--version does not apply",
		"template web ftp://host/app.yaml":   "give it as --repo",
		"wait deploy/web --for ever":         "use ready, create",
		"list --timeout 0":                   "must be positive",
		"copy web":                           "--to-storage must",
		"list":                               "no cluster is configured",
		"list --context nope":                `no context "nope"`,
		"list --kubeconfig no/such":          "no/such",
	} {
		assert.Empty(t, u.fails(want, strings.Fields(args)...).stdout, args)
	}
}

func TestValueOfASwitchIsNotTakenForAName(t *testing.T) {
	t.Parallel()
	u := offline(t)
	u.tree = func() *cobra.Command { return cli.New(cli.WithRelease("shop"), cli.WithSource(manifest.YAML(nil))) }
	u.fails("as in --wait=false", "install", "--wait", "false")
	u.fails("as in --adopt=all", "upgrade", "--adopt", "all")
	u.fails("as in --allow-data-loss=false", "uninstall", "--allow-data-loss", "false")
	u.fails("no cluster is configured", "upgrade", "all", "--adopt=all", "--atomic")
}

func TestMisplacedPasswordIsNotQuotedBack(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"postgres://me:hunter2@db/x":            "postgres://me:xxxxx@db/x",
		"postgres://db/x?sslpassword=hunter2":   "sslpassword=xxxxx",
		"https://hunter2@host/x":                "https://xxxxx@host/x",
		"db.password=hunter2":                   "db.password=xxxxx",
		"oci://me:hunter2@host/chart@sha256:ab": "oci://me:xxxxx@",
		"oci://host:5000/chart@sha256:ab":       "oci://host:5000/chart@sha256:ab",
	} {
		assert.NotContains(t, offline(t).fails(want, "template", arg, chart).stderr, "hunter2")
	}
}

func TestUnreachableCluster(t *testing.T) {
	t.Parallel()
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	u := offline(t)
	u = u.with("--kubeconfig", u.file("config", `{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: "`+untrusted.URL+`"}}]}`))
	for _, args := range []string{"install web " + chart, "list --storage configmaps", "wait deploy/web"} {
		u.fails("Hint: --kubeconfig and --context", strings.Fields(args)...)
	}
}

func TestFailureToWriteTheResultIsAFailure(t *testing.T) {
	t.Parallel()
	readOnly, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { _ = readOnly.Close() }()
	cmd := cli.New()
	cmd.SetArgs([]string{"template", "web", chart})
	cmd.SetOut(readOnly)
	cmd.SetErr(io.Discard)
	require.ErrorContains(t, cmd.ExecuteContext(t.Context()), "writing the result")
}
