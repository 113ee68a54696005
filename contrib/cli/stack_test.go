package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/stack"
)

// product writes a helmfile beside a folder of manifests for each of its releases, and returns the helmfile's path.
func (u user) product(helmfile string, folders map[string]string) string {
	path := u.file("helmfile.yaml", helmfile)
	for name, text := range folders {
		require.NoError(u.t, os.Mkdir(filepath.Join(filepath.Dir(path), name), 0o700))
		require.NoError(u.t, os.WriteFile(filepath.Join(filepath.Dir(path), name, "all.yaml"), []byte(text), 0o600))
	}
	return path
}

const twoReleases = `
environments: {default: {}, staging: {}}
---
releases:
- {name: web, chart: ./web, needs: [db], labels: {tier: front}}
- {name: db, chart: ./db}
`

func TestStackFromPlanToUninstall(t *testing.T) {
	t.Parallel()
	u := online(t)
	kept := `{apiVersion: v1, kind: Secret, metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}}`
	version := func(v string) string {
		return u.product(twoReleases, map[string]string{"web": configMap("web", v), "db": configMap("db", v) + "\n---\n" + kept})
	}
	v1, v2 := version("1"), version("2")
	rendered := offline(t).ok("stack", "template", "shop", v1).stdout
	assert.Less(t, strings.Index(rendered, "name: db"), strings.Index(rendered, "name: web"))
	assert.NotContains(t, offline(t).ok("stack", "template", "shop", v1, "--selector", "tier=front").stdout, "name: db")

	assert.Contains(t, u.exits(2, "stack", "plan", "shop", v1, "--exit-code").stdout, "RELEASE: "+u.namespace+"/db (install)")
	digest := decode[stack.Plan](t, u.ok("stack", "plan", "shop", v1, "-o", "json")).Digest
	u.fails("the plan has changed", "stack", "apply", "shop", v2, "--plan-digest", digest)
	out := u.ok("stack", "apply", "shop", v1, "--plan-digest", digest)
	assert.Regexp(t, `(?m)^`+u.namespace+`/web +1 +deployed +1 create$`, out.stdout)
	assert.Contains(t, out.stderr, u.namespace+"/web on ")
	assert.Contains(t, u.ok("stack", "apply", "shop", v1).stdout, "CHANGES: none")
	u.ok("stack", "plan", "shop", v1, "--exit-code")
	u.fails("--overwrite-owner", "uninstall", "db")
	u.fails("--confirm-target", "stack", "apply", "shop", v1, "--environment", "staging")

	u.ok("stack", "apply", "shop", v2, "-l", "name=db")
	assert.Equal(t, []string{"2", "1"}, []string{u.live("db", "key"), u.live("web", "key")})
	assert.Regexp(t, `(?m)^`+u.namespace+`/db +2 +deployed .* 2/2$`, u.ok("stack", "status", "shop", "--exit-code").stdout)
	u.ok("stack", "rollback", "shop")
	assert.Equal(t, "1", u.live("db", "key"))
	assert.Len(t, decode[[]stack.Revision](t, u.ok("stack", "history", "shop", "-o", "json")), 3)
	assert.Contains(t, u.ok("stack", "drift", "shop").stdout, "no drift")
	require.NoError(t, u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	assert.Contains(t, u.exits(2, "stack", "drift", "shop").stdout, "ConfigMap/"+u.namespace+"/web")
	u.exits(2, "stack", "status", "shop", "--exit-code")

	assert.Contains(t, u.ok("stack", "uninstall", "shop").stdout, "davit purge db Secret/"+u.namespace+"/kept")
	assert.Contains(t, u.ok("stack", "uninstall", "shop").stdout, "not installed")
	u.fails("there is no stack shop", "stack", "status", "shop")
}

func TestStackOverTwoContexts(t *testing.T) {
	t.Parallel()
	u, production := online(t), testcluster.New(t, testcluster.WithoutControllers())
	config, err := clientcmd.LoadFromFile(u.cluster.Kubeconfig(t))
	require.NoError(t, err)
	other, err := clientcmd.LoadFromFile(production.Kubeconfig(t))
	require.NoError(t, err)
	context := other.Contexts[other.CurrentContext]
	config.Clusters["prod"], config.AuthInfos["prod"] = other.Clusters[context.Cluster], other.AuthInfos[context.AuthInfo]
	config.Contexts["prod"] = &clientcmdapi.Context{Cluster: "prod", AuthInfo: "prod"}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	u = u.with("--kubeconfig", path, "--storage", "configmaps")
	version := func(context, canary string) string {
		return u.product(fmt.Sprintf(`
releases:
- {name: canary, chart: ./canary, kubeContext: %[2]s, namespace: %[3]s}
- {name: web, chart: ./web, kubeContext: %[1]s, needs: [%[2]s/%[3]s/canary]}
`, context, config.CurrentContext, u.namespace), map[string]string{"canary": canary, "web": configMap("web", "1")})
	}

	u.fails(`no context "nowhere"`, "stack", "apply", "shop", version("nowhere", configMap("canary", "1")))
	u.fails("not run: "+u.namespace+"/web on prod", "stack", "apply", "shop", version("prod", deployment("canary", testcluster.ImageInvalid)))
	assert.NotContains(t, u.ok("list", "--context", "prod").stdout, "web")
	assert.Contains(t, u.ok("stack", "apply", "shop", version("prod", configMap("canary", "1"))).stderr, u.namespace+"/web on prod")
	assert.Contains(t, u.ok("list", "--context", "prod").stdout, "web")
	u.ok("stack", "status", "shop", "--exit-code")
	u.ok("stack", "uninstall", "shop")
	assert.NotContains(t, u.ok("list", "--context", "prod").stdout, "web")
}
