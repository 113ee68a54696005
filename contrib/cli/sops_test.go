package cli_test

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/contrib/internal/testsops"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
)

// carelessChart puts its values everywhere but in a Secret.
func carelessChart(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
	for name, text := range map[string]string{
		"Chart.yaml":          "{apiVersion: v2, name: careless, version: 1.0.0}",
		"templates/NOTES.txt": "Log in with {{ .Values.password }}.",
		"templates/all.yaml": `apiVersion: v1
kind: ConfigMap
metadata:
  name: web
  labels: {l: {{ .Values.label | default "none" | quote }} }
data:
  url: {{ printf "db://app:%s@db" .Values.password | quote }}
  packed: {{ printf "app:%s" .Values.password | b64enc }}
  pin: {{ .Values.pin | quote }}
  short: {{ .Values.short | quote }}
  extra: {{ .Values.extra | default "visible" }}
{{- with .Values.image }}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: main, image: {{ . }} }]}}
{{- end }}`,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestDecryptedValuesAreMasked(t *testing.T) {
	key, u, careless := testsops.Use(t), online(t), carelessChart(t)
	values := func(password string) string { return "{pin: 987654, short: q7z, password: " + password + "}" }
	file := func(password string) string { return key.Encrypt(t, "secrets.yaml", "# secret\n"+values(password)) }
	masked := func(out output) string {
		t.Helper()
		all := out.stdout + out.stderr
		for _, secret := range []string{"hunter", "987654", "q7z", base64.StdEncoding.EncodeToString([]byte("app:hunter"))[:12], testcluster.ImageInvalid} {
			assert.NotContains(t, all, secret)
		}
		assert.Contains(t, all, "***")
		return all
	}

	first := file("hunter-one")
	assert.Contains(t, masked(u.ok("plan", "web", careless, "-f", first)), "extra: visible")
	// The marks are stored even where the values are those that the release has.
	u.typing(values("hunter-one")).ok("install", "web", careless, "-f", "-")
	assert.Contains(t, masked(u.ok("upgrade", "web", careless, "-f", first)), "will hold the decrypted values")
	u.ok("upgrade", "web", careless, "-f", first)
	assert.Equal(t, "1 superseded, 2 deployed", u.history("web"))
	assert.Equal(t, "db://app:hunter-one@db", u.live("web", "url"))
	assert.Equal(t, "987654", u.live("web", "pin"))
	u.ok("backup", "create", "old", "--release", "web")

	masked(u.ok("upgrade", "web", careless, "-f", file("hunter-two"), "--set", "extra=a", "--diff"))
	masked(u.ok("upgrade", "web", careless, "--reuse-values", "--set", "extra=b"))
	masked(u.ok("plan", "web", careless, "--set", "password=open,pin=1,short=x"))
	assert.Contains(t, masked(u.ok("rollback", "web", "2", "--dry-run")), "(before)")
	client, err := davit.New(u.cluster.Config())
	require.NoError(t, err)
	var restore strings.Builder
	_, err = backup.New(client, release.Key{Namespace: u.namespace, Name: "old"}).Restore(t.Context(), backup.WithOverwrite(true),
		davit.WithApproval(func(_ context.Context, plan *release.Plan) error {
			return errors.Join(plan.WriteDiff(&restore), assert.AnError)
		}))
	require.ErrorIs(t, err, assert.AnError)
	masked(output{stdout: restore.String()})
	for _, part := range []string{"values", "manifest", "notes"} {
		masked(u.ok("get", part, "web"))
		assert.Contains(t, u.ok("get", part, "web", "--show-decrypted").stdout, "hunter-two")
	}
	_, err = u.cluster.Typed.CoreV1().ConfigMaps(u.namespace).Patch(t.Context(), "web", types.MergePatchType, []byte(`{"data":{"url":"edited"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	masked(u.exits(2, "drift", "web"))

	// The server's echo, and what a kubelet says of a revision that failed.
	masked(u.exits(1, "upgrade", "web", careless, "--reuse-values", "-f", key.Encrypt(t, "s.yaml", "label: hunter is no label"), "-o", "json"))
	masked(u.exits(1, "upgrade", "web", careless, "--reuse-values", "-f", key.Encrypt(t, "s.yaml", "image: "+testcluster.ImageInvalid)))
	masked(u.ok("status", "web"))
	masked(u.ok("history", "web", "-o", "json"))

	history := u.history("web")
	testsops.Use(t)
	u.fails("cannot decrypt "+first, "upgrade", "web", careless, "-f", first)
	assert.Equal(t, history, u.history("web"))
}

func TestEncryptedValuesOfAModule(t *testing.T) {
	key, u := testsops.Use(t), offline(t)
	assert.Contains(t, u.ok("template", "web", "testdata/module", "-f", key.Encrypt(t, "s.yaml", "values: {greeting: psst}")).stdout, "greeting: psst")
	u.fails("YAML or JSON", "template", "web", "testdata/module", "-f", key.Encrypt(t, "s.cue", `values: greeting: "psst"`))
}
