package helmfile_test

import (
	"bytes"
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/helmfile"
	"github.com/davit/davit/contrib/internal/testsops"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/manifest"
)

// secretsPlugin does for helmfile the one thing that it asks of the plugin helm-secrets.
const secretsPlugin = `-- secrets/plugin.yaml --
{name: secrets, version: 4.6.0, command: "sh $HELM_PLUGIN_DIR/run.sh"}
-- secrets/run.sh --
exec sops --decrypt "$2"
`

// fixture unpacks a case, with its files named *.secret.yaml encrypted, and returns the environments that it has.
func fixture(t *testing.T, key testsops.Key, file string) (dir string, environments []string) {
	t.Helper()
	archive, err := os.ReadFile(file)
	require.NoError(t, err)
	dir, comment := unpack(t, string(archive))
	secrets, _ := filepath.Glob(filepath.Join(dir, "*.secret.yaml"))
	for _, name := range secrets {
		plain, err := os.ReadFile(name)
		require.NoError(t, err)
		require.NoError(t, os.Rename(key.Encrypt(t, "values.yaml", string(plain)), name))
	}
	return dir, strings.Fields(comment)
}

func byName(objects []manifest.Object) map[string]any {
	found := map[string]any{}
	for _, o := range objects {
		found[cmp.Or(o.GetNamespace(), "default")+"/"+o.GetName()] = o.Object["data"]
	}
	return found
}

// It is not parallel, because sops gets its key from the environment.
func TestAgreesWithHelmfile(t *testing.T) {
	program, helm := programs.Must(t, programs.Helmfile())["helmfile"], programs.Must(t, programs.Helm())["helm"]
	key, repository := testsops.Use(t), serve(t)
	plugins, _ := unpack(t, secretsPlugin)
	require.NoError(t, os.RemoveAll(filepath.Join(plugins, "echo")))
	cases, _ := filepath.Glob("testdata/cases/*.txt")
	require.NotEmpty(t, cases)
	for _, file := range cases {
		dir, environments := fixture(t, key, file)
		for _, environment := range environments {
			t.Run(filepath.Base(file)+"/"+environment, func(t *testing.T) {
				t.Parallel()
				var got []manifest.Object
				opts := []helmfile.Option{helmfile.WithEnvironment(environment), helmfile.WithVariables(repository.variables)}
				here, isolated := load(t, dir, opts...), load(t, dir, append(opts, helmfile.WithIsolation(isolate.Limits{}))...)
				for i, r := range here.Releases {
					got = append(got, render(t, r).Objects()...)
					assert.Equal(t, r.Values, isolated.Releases[i].Values, "a child process gives the same values")
				}

				home := t.TempDir()
				cmd := exec.CommandContext(t.Context(), program, "--environment", environment, "template")
				cmd.Dir, cmd.Env = dir, slices.Concat(repository.variables, []string{
					"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none"), "HELM_PLUGINS=" + plugins, "HELMFILE_UPGRADE_NOTICE_DISABLED=true",
					"PATH=" + filepath.Dir(helm) + string(os.PathListSeparator) + os.Getenv("PATH"), "SOPS_AGE_KEY_FILE=" + os.Getenv("SOPS_AGE_KEY_FILE"),
				})
				var stderr bytes.Buffer
				cmd.Stderr = &stderr
				out, err := cmd.Output()
				require.NoError(t, err, "%s", &stderr)
				want, _, err := manifest.Parse("helmfile's output", out)
				require.NoError(t, err)
				require.NotEmpty(t, want)
				assert.Equal(t, byName(want), byName(got))
			})
		}
	}
}
