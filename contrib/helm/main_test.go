package helm_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/manifest"
)

const shop = "testdata/shop"

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

// helmCommand returns a function that runs the real helm, with a home of its own and the given variables.
func helmCommand(t *testing.T, environment ...string) func(args ...string) *exec.Cmd {
	t.Helper()
	program, home := programs.Must(t, programs.Helm())["helm"], t.TempDir()
	return func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append([]string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}, environment...)
		return cmd
	}
}

func output(t *testing.T, cmd *exec.Cmd) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", cmd, &stderr)
	return out
}

func input(values manifest.Values) manifest.Input {
	return manifest.Input{Name: "web", Namespace: "shop", ServerVersion: "v1.34.3", Values: values}
}

func render(t *testing.T, src manifest.Source, in manifest.Input) *manifest.Bundle {
	t.Helper()
	bundle, err := manifest.Render(t.Context(), src, in)
	require.NoError(t, err)
	return bundle
}

func renderError(t *testing.T, src manifest.Source, values manifest.Values) error {
	t.Helper()
	_, err := src.Render(t.Context(), input(values))
	require.Error(t, err)
	return err
}

// configData returns the data of the bundle's only ConfigMap.
func configData(t *testing.T, bundle *manifest.Bundle) map[string]string {
	t.Helper()
	for _, obj := range bundle.Objects() {
		if obj.GetKind() == "ConfigMap" {
			data, _, err := unstructured.NestedStringMap(obj.Object, "data")
			require.NoError(t, err)
			return data
		}
	}
	require.FailNow(t, "the bundle has no ConfigMap")
	return nil
}

// chartFS returns a chart named app, with the given names and contents of files added or replaced.
func chartFS(version string, files ...string) fstest.MapFS {
	fsys := fstest.MapFS{
		"Chart.yaml":            {Data: []byte("apiVersion: v2\nname: app\nversion: " + version + "\n")},
		"templates/config.yaml": {Data: []byte(configMap("a: b"))},
	}
	for i := 0; i < len(files); i += 2 {
		fsys[files[i]] = &fstest.MapFile{Data: []byte(files[i+1])}
	}
	return fsys
}

func configMap(data string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata:\n  " + data + "\n"
}
