package cli_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func TestLifeOfARelease(t *testing.T) {
	t.Parallel()
	u := online(t)
	v1 := u.app(configMap("a", "1"), configMap("old", "1"), deployment("web", testcluster.ImageSlow))
	v2 := u.app(configMap("a", "2"), deployment("web", testcluster.ImageSlow))

	out := u.ok("install", "web", v1, "--description", "the first")
	assert.Contains(t, out.stdout, "STATUS: deployed\nREVISION: 1\n")
	assert.Contains(t, out.stdout, "CHANGES: 3 create\n")
	assert.Contains(t, out.stderr, "created ConfigMap/"+u.namespace+"/a\n")
	assert.NotContains(t, out.stderr, "\x1b", "it is no terminal")
	assert.Regexp(t, `Deployment/\S+/web +ready`, u.ok("status", "web").stdout)

	out = u.ok("upgrade", "web", v2, "--diff")
	assert.Regexp(t, `(?m)^- +"?1"?\n\+ +"?2"?$`, out.stdout)
	assert.Equal(t, []string{"2", "absent"}, []string{u.live("a", "key"), u.live("old", "key")})
	assert.Contains(t, u.ok("upgrade", "web", v2).stdout, "CHANGES: none")

	u.ok("rollback", "web")
	assert.Equal(t, []string{"1", "1"}, []string{u.live("a", "key"), u.live("old", "key")})
	u.ok("rollback", "web", "2", "--history-max", "3")
	assert.Equal(t, "2 superseded, 3 superseded, 4 deployed", u.history("web"))
	assert.Equal(t, "4 deployed", u.history("web", "--max", "1"))
	assert.Regexp(t, `(?m)^4 .* deployed +rollback +Rollback to 2$`, u.ok("history", "web").stdout)
	assert.Contains(t, u.ok("get", "manifest", "web", "--revision", "3").stdout, "name: old")
	assert.NotContains(t, u.ok("get", "manifest", "web").stdout, "name: old")

	assert.Contains(t, u.ok("uninstall", "web", "--keep-history").stdout, `release "web" uninstalled`)
	assert.Equal(t, "absent", u.live("a", "key"))
	assert.Contains(t, u.history("web"), "uninstalled")
	u.ok("uninstall", "web")
	assert.Contains(t, u.ok("uninstall", "web").stdout, "is not installed")
	u.fails("there is no release web", "status", "web")
}

func TestPlanAndDryRunsChangeNothing(t *testing.T) {
	t.Parallel()
	u := online(t)
	v1, v2 := u.app(configMap("a", "1")), u.app(configMap("a", "2"))
	assert.Contains(t, u.ok("plan", "web", v1).stdout, "+ ConfigMap/"+u.namespace+"/a: create")
	u.exits(2, "plan", "web", v1, "--exit-code")
	for _, flag := range []string{"--dry-run", "--dry-run=server", "--dry-run=client"} {
		assert.Contains(t, u.ok("install", "web", v1, flag).stdout, "1 create")
	}
	u.ok("plan", "web", v1, "--dry-run=false")
	require.Equal(t, "absent", u.live("a", "key"))

	reviewed := decode[release.Plan](t, u.ok("plan", "web", v1, "-o", "json"))
	assert.Equal(t, release.OperationInstall, reviewed.Operation)
	assert.Contains(t, u.ok("plan", "web", v1).stdout, "DIGEST: "+reviewed.Digest)
	u.fails("Hint: review it again", "install", "web", v2, "--plan-digest", reviewed.Digest)
	u.ok("install", "web", v1, "--plan-digest", reviewed.Digest, "--dry-run=none")
	u.ok("plan", "web", v1, "--exit-code")
	assert.NotContains(t, u.exits(2, "plan", "web", v2, "--exit-code").stderr, "Error")

	u.ok("upgrade", "web", v2, "--dry-run")
	assert.Contains(t, u.ok("uninstall", "web", "--dry-run").stdout, "1 delete")
	assert.Equal(t, "1", u.live("a", "key"))
	assert.Equal(t, "1 deployed", u.history("web"))
}

func TestDrift(t *testing.T) {
	t.Parallel()
	u := online(t)
	app := u.app(configMap("a", "1"))
	u.ok("upgrade", "--install", "web", app)
	assert.Contains(t, u.ok("drift", "web").stdout, "no drift")

	_, err := u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).
		Patch(t.Context(), "a", types.MergePatchType, []byte(`{"data":{"key":"edited"}}`), metav1.PatchOptions{FieldManager: "a-person"})
	require.NoError(t, err)
	out := u.exits(2, "drift", "web")
	assert.Contains(t, out.stdout, "data.key (set by a-person)")
	assert.Empty(t, out.stderr)
	assert.Equal(t, "a-person", decode[release.Plan](t, u.exits(2, "drift", "web", "-o", "json")).Changes[0].Diff[0].Manager)

	u.fails("Hint: --force-conflicts", "upgrade", "web", app, "--force-conflicts=false")
	u.ok("upgrade", "web", app)
	u.ok("drift", "web")
	u.fails("there is no release other", "drift", "other")
}

func TestList(t *testing.T) {
	t.Parallel()
	u, neighbour := online(t), online(t)
	assert.Equal(t, "[]\n", u.ok("list", "-o", "json").stdout)
	u.ok("install", "web", chart, "--labels", "listed=yes,tier=front", "--owner", "shop")
	u.ok("install", "db", u.app(configMap("db", "1")), "--annotations", "commit=abc")
	neighbour.ok("install", "far", chart, "-l", "listed=yes")

	assert.Regexp(t, `^NAME +NAMESPACE +REVISION .*\ndb .* deployed\nweb .* deployed +greeter-1.2.0 +7\n$`, u.ok("list").stdout)
	assert.Equal(t, "web\n", u.ok("ls", "-q", "--selector", "tier=front").stdout)
	assert.Equal(t, "web\n", u.ok("list", "-q", "--owner", "shop").stdout)
	assert.Empty(t, u.ok("list", "-q", "--status", "failed").stdout)
	assert.Subset(t, strings.Fields(u.ok("list", "-qA", "-l", "listed").stdout), []string{"web", "far"})
	var listed []release.Summary
	require.NoError(t, yaml.Unmarshal([]byte(u.ok("list", "-o", "yaml").stdout), &listed))
	assert.Equal(t, map[string]string{"commit": "abc"}, listed[0].Annotations)
	u.fails(`"broken" is not a status`, "list", "--status", "broken")
}

func TestValuesAreReusedOrReset(t *testing.T) {
	t.Parallel()
	u := online(t)
	values := func() manifest.Values { return decode[manifest.Values](t, u.ok("get", "values", "web", "-o", "json")) }
	assert.Contains(t, u.ok("install", "web", chart, "--set", "greeting=hi").stdout, "NOTES:\nhi, your password is none.\n")
	u.ok("upgrade", "web", chart)
	assert.Equal(t, "hi", u.live("web", "greeting"))
	u.ok("upgrade", "web", chart, "--reuse-values", "--set", "extra=9007199254740993")
	assert.Equal(t, "extra: 9007199254740993\ngreeting: hi\n", u.ok("get", "values", "web").stdout)
	u.ok("upgrade", "web", chart, "--set-string", "extra=1")
	assert.Equal(t, manifest.Values{"extra": "1"}, values())
	u.ok("upgrade", "web", chart, "--reset-values")
	assert.Equal(t, manifest.Values{}, values())
	assert.Equal(t, "hi, your password is none.\n", u.ok("get", "notes", "web", "--revision", "1").stdout)
	assert.Contains(t, u.ok("get", "hooks", "web").stdout, "# Hook: pre-install\n")
}

func TestOnlyGetPrintsSecrets(t *testing.T) {
	t.Parallel()
	u := online(t)
	const first, second = "first-password", "second-password"
	for _, args := range [][]string{
		{"plan", "web", chart, "--set", "password=" + first},
		{"install", "web", chart, "--diff", "--set", "password=" + first},
		{"upgrade", "web", chart, "--dry-run", "--set", "password=" + second},
		{"upgrade", "web", chart, "--diff", "--set", "password=" + second},
		{"status", "web"}, {"history", "web"}, {"list"}, {"drift", "web"}, {"rollback", "web", "--diff"},
	} {
		out := u.ok(append(args, "-o", "json")...)
		require.Contains(t, out.stdout, "web")
		for _, password := range []string{first, second} {
			assert.NotContains(t, out.stdout+out.stderr, password, args)
			assert.NotContains(t, out.stdout+out.stderr, base64.StdEncoding.EncodeToString([]byte(password)), args)
		}
	}
	assert.Contains(t, u.ok("get", "values", "web", "-o", "json").stdout, first)
	assert.Contains(t, u.ok("get", "manifest", "web", "-o", "json").stdout, base64.StdEncoding.EncodeToString([]byte(first)))
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	t.Parallel()
	u := online(t)
	const text = "one\x1b[2J\x1b]0;title\a two\r\u009b\u202e\x7f\tthree\nfour"
	values := u.file("values.json", `{"greeting": "one\u001b[2J two\u0007"}`)
	outputs := []output{u.ok("plan", "web", chart, "-f", values), u.ok("install", "web", chart, "-f", values, "--description", text)}
	for _, format := range []string{"table", "json", "yaml"} {
		for _, command := range []string{"history", "status", "get notes", "get values", "get manifest"} {
			outputs = append(outputs, u.ok(append(strings.Fields(command), "web", "-o", format)...))
		}
	}
	outputs = append(outputs, u.exits(1, "install", "web", text), u.exits(1, "list", "--"+text))
	for _, out := range outputs {
		assert.Contains(t, out.stdout+out.stderr, "one")
		assert.False(t, strings.ContainsAny(out.stdout+out.stderr, "\x1b\a\r\u009b\x7f\u202e"), "%q", out.stdout+out.stderr)
	}
	assert.Contains(t, u.ok("history", "web").stdout, "one two three four\n")
	assert.Equal(t, text, decode[[]release.Summary](t, u.ok("history", "web", "-o", "json"))[0].Description, "JSON loses nothing")
}
