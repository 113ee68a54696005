package cli_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/contrib/internal/testregistry"
	"github.com/davit/davit/manifest"
)

const module = "testdata/module"

func TestKindsOfSourceAreToldApart(t *testing.T) {
	t.Parallel()
	u := offline(t).typing(configMap("a", "stdin"))
	file, compose := u.app(configMap("a", "file")), u.file("stack.yml", "services: {web: {image: from-file}}")
	for args, want := range map[string]string{
		file:               "key: file",
		filepath.Dir(file): "key: file",
		"-":                "key: stdin",
		chart:              "from: chart",
		u.file("c.tgz", string(testregistry.Pack(t, os.DirFS(chart), "greeter"))): "from: chart",
		module:                             "from: module",
		"testdata/kustomization":           "from: kustomization",
		"testdata/compose":                 "image: from-compose",
		"testdata/compose --profile debug": "image: from-profile",
		compose:                            "image: from-file",
	} {
		assert.Contains(t, u.ok(append([]string{"template", "web"}, strings.Fields(args)...)...).stdout, want, args)
	}
	assert.Contains(t, u.typing("").ok("template", "web", "-", "--create-namespace").stderr, "<stdin> holds no object")
	u.typing("name: web").fails("<stdin>:1", "template", "web", "-")
	assert.Contains(t, u.typing("services: {web: {image: piped, profiles: [x]}}").ok("template", "web", "-", "--profile", "x").stdout, "image: piped")
	u.typing("services: {web: {image: piped, env_file: no.env}}").fails("no.env", "template", "web", "-")
}

func TestTemplatePrintsDocumentsThatLoadAgain(t *testing.T) {
	t.Parallel()
	u := offline(t)
	kinds := func(args ...string) (kinds []string) {
		objects, _, err := manifest.Parse("output", []byte(u.ok(append([]string{"template", "web", chart}, args...)...).stdout))
		require.NoError(t, err)
		for _, o := range objects {
			kinds = append(kinds, o.GetKind())
		}
		return kinds
	}
	assert.ElementsMatch(t, []string{"ConfigMap", "Secret", "ServiceAccount"}, kinds())
	assert.Equal(t, kinds(), kinds("-o", "json"))
	assert.ElementsMatch(t, []string{"ConfigMap", "Secret"}, kinds("--no-hooks"))
	assert.Contains(t, u.ok("template", "web", chart).stdout, "namespace: default")
	assert.Contains(t, u.ok("template", "web", chart, "-n", "shop").stdout, "namespace: shop")
	assert.Contains(t, u.ok("template", "web", chart, "--api-versions", "example.com/v1").stdout, "apis: true true")
}

func TestYAMLOutputKeepsOddTextAsItIs(t *testing.T) {
	t.Parallel()
	for key, value := range map[string]string{"<<": "no merge", "key": "one \u202eowt"} {
		out := offline(t).typing(fmt.Sprintf("{apiVersion: example.com/v1, kind: Sign, metadata: {name: a}, spec: {%q: %q}}", key, value)).ok("template", "web", "-")
		assert.NotContains(t, out.stdout, "\u202e")
		objects, _, err := manifest.Parse("output", []byte(out.stdout))
		require.NoError(t, err)
		assert.Equal(t, map[string]any{key: value}, objects[0].Object["spec"])
	}
}

func TestValuesFromFilesAndFlags(t *testing.T) {
	t.Parallel()
	u := offline(t).typing("greeting: stdin")
	yaml, json, cue := u.file("v.yaml", "greeting: yaml"), u.file("v.json", `{"greeting": "json"}`), u.file("v.cue", `values: greeting: "cue"`)
	for _, src := range []string{chart, module} {
		for args, want := range map[string]string{
			"":                                 "hello",
			"-f " + yaml + " --values " + json: "json",
			"-f " + json + "," + cue:           "cue",
			"-f " + cue + " -f -":              "stdin",
			"--set greeting=set -f " + yaml:    "set",
			`--set greeting=a\,b`:              "a,b",
			"--set-string greeting=1":          `"1"`,
		} {
			assert.Contains(t, u.ok(append([]string{"template", "web", src}, strings.Fields(args)...)...).stdout, "greeting: "+want+"\n", src, args)
		}
	}
	wrapped := u.file("v.yaml", "values: {greeting: wrapped}")
	assert.Contains(t, u.ok("template", "web", module, "-f", wrapped).stdout, "greeting: wrapped")
	assert.Contains(t, u.ok("template", "web", chart, "-f", wrapped).stdout, "greeting: hello")
}

func TestStandardInputServesEveryRendering(t *testing.T) {
	t.Parallel()
	u := online(t)
	u.ok("install", "web", chart, "--set", "greeting=hi")
	// The values to reuse do not suit plain manifests, so these are rendered a second time without them.
	u.typing(configMap("a", "stdin")).ok("upgrade", "web", "-")
	assert.Equal(t, "stdin", u.live("a", "key"))
}

func TestStoppingEndsAReadOfTheStandardInput(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	stdin, keyboard := io.Pipe()
	defer func() { _ = keyboard.Close() }()
	go func() {
		_, _ = io.WriteString(keyboard, "kind")
		cancel()
	}()
	cmd := cli.New()
	cmd.SetArgs([]string{"template", "web", "-"})
	cmd.SetIn(stdin)
	cmd.SetErr(io.Discard)
	require.ErrorIs(t, cmd.ExecuteContext(ctx), context.Canceled)
}

func TestRegistryIsReadByMediaType(t *testing.T) {
	t.Parallel()
	registry := testregistry.Start(t)
	registry.Push(t, "chart", testregistry.Artifact{
		ConfigType: "application/vnd.cncf.helm.config.v1+json", LayerType: "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
		Layers: [][]byte{testregistry.Pack(t, os.DirFS(chart), "greeter")},
	}, "1.2.0")
	registry.Push(t, "module", testregistry.Artifact{
		ConfigType: "application/vnd.timoni.config.v1+json", LayerType: "application/vnd.timoni.content.v1.tar+gzip",
		Layers: [][]byte{testregistry.Pack(t, os.DirFS(module), "")},
	}, "1.2.0", "latest")
	u, login := offline(t).with("--cache-dir", t.TempDir()), testregistry.Username+":"+testregistry.Password
	for _, name := range []string{"chart", "module"} {
		location := "oci://" + registry.Host + "/" + name
		assert.Contains(t, u.ok("template", "web", location, "--plain-http", "--creds", login).stdout, "from: "+name)
		assert.Contains(t, u.ok("template", "web", location, "--plain-http", "--creds", login, "--version", "1.2.0").stdout, "from: "+name)
		u.fails("9.0.0", "template", "web", location, "--plain-http", "--creds", login, "--version", "9.0.0")
		u.fails("Hint: --plain-http", "template", "web", location)
		u.fails("Hint: --creds", "template", "web", location, "--plain-http")
		assert.NotContains(t, u.exits(1, "template", "web", location, "--plain-http", "--creds", "tester:hunter2").stderr, "hunter2")
	}
}

func TestChartRepository(t *testing.T) {
	t.Parallel()
	archive := testregistry.Pack(t, os.DirFS(chart), "greeter")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case user != "me" || password != "a:b":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/index.yaml":
			_, _ = fmt.Fprint(w, "{apiVersion: v1, entries: {greeter: [{name: greeter, version: 1.2.0, urls: [greeter-1.2.0.tgz]}]}}")
		default:
			_, _ = w.Write(archive)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	u := offline(t)
	u.fails("Hint: --ca-file", "template", "web", "greeter", "--repo", server.URL)
	u = u.with("--ca-file", u.file("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	u.fails("Hint: --creds", "template", "web", "greeter", "--repo", server.URL)
	assert.Contains(t, u.ok("template", "web", "greeter", "--repo", server.URL, "--version", "^1", "--creds", "me:a:b").stdout, "from: chart")
	assert.Contains(t, u.ok("template", "web", server.URL+"/greeter-1.2.0.tgz", "--username", "me", "--password", "a:b").stdout, "from: chart")
}
