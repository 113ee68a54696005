package cli_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/testcluster"
)

func TestSettleFlag(t *testing.T) {
	t.Parallel()
	u := online(t)
	out := u.fails("OOMKilled", "install", "web", u.app(deployment("web", testcluster.ImageOOM)), "--settle", "1h", "--grace", "0s")
	assert.Contains(t, out.stderr, "container main")

	u.ok("install", "db", u.app(deployment("db", "db:1")), "--settle", "0")
	assert.Contains(t, u.ok("status", "db", "--settle", "1h").stdout, "must stay up for 1h")
	u.ok("wait", "deploy/db", "--settle", "1s")
	u.fails("must not be negative", "wait", "deploy/db", "--settle", "-1s")
}

// silentKind is a definition that provides for conditions, and a resource of it on which nobody reports.
func silentKind(group, kind string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[3]s.%[1]s},
  spec: {group: %[1]s, scope: Namespaced, names: {kind: %[2]s, plural: %[3]s}, versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
  schema: {openAPIV3Schema: {type: object, properties: {status: {type: object, properties: {conditions: {type: array, items: {type: object}}}}}}}}]}}
---
{apiVersion: %[1]s/v1, kind: %[2]s, metadata: {name: a}}`, group, kind, strings.ToLower(kind)+"s")
}

func TestErrorPrintsTheFlagsThatExemptSilentKinds(t *testing.T) {
	t.Parallel()
	u := online(t)
	group := u.namespace + ".test"
	app := u.app(silentKind(group, "Route"), silentKind(group, "Gate"))
	u.ok("install", "mesh", app, "--wait=false")
	out := u.fails("no status yet", "upgrade", "mesh", app, "--timeout", "4s")
	assert.Equal(t, 1, strings.Count(out.stderr[strings.LastIndex(out.stderr, "Error:"):], "timed out"), out.stderr)

	flags := strings.Fields(regexp.MustCompile(`--ready .*`).FindString(out.stderr))
	require.Equal(t, []string{"--ready", "Gate." + group + "=exists", "--ready", "Route." + group + "=exists"}, flags)
	pasted := func(args ...string) []string { return append(args, flags...) }
	u.ok(pasted("upgrade", "mesh", app)...)
	assert.NotContains(t, u.ok(pasted("status", "mesh")...).stdout, "progressing")
	u.ok(pasted("wait", "routes."+group+"/a")...)

	// The flag also works before the kind is served.
	u.ok("install", "other", u.app(silentKind(group, "Policy")), "--ready", "Policy."+group+"=exists")
}

func TestReadyFlag(t *testing.T) {
	t.Parallel()
	u := online(t)
	app := u.app(configMap("a", "1"), deployment("held", testcluster.ImageHeld))
	for rule, want := range map[string]string{
		"deploy": "use KIND=RULE", "=exists": "use KIND=RULE", "condition=Ready": "use KIND=RULE", "deploy=soon": "not a rule",
		"cm=jsonpath={.data[}=1": "invalid JSONPath", "deploymnt=exists": "unknown kind", "Deploymnt.apps=exists": "unknown kind", "widgets.example.com=exists": "in full",
	} {
		u.fails(want, "install", "web", app, "--ready", rule)
	}
	require.Equal(t, "absent", u.live("a", "key"))

	u.ok("install", "web", app, "--ready", "deploy=condition=Available=False", "--ready", "configmaps=jsonpath={.data.key}=1")
	assert.Contains(t, u.ok("status", "web", "--ready", "ConfigMap=jsonpath={.data.key}=2,3").stdout, `is "1", not "2,3"`)
}
