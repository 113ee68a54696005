package scenario

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/release"
)

// applyAs makes a forced server-side apply as another tool would.
func (w *world) applyAs(manager, id, doc string) {
	w.Helper()
	objects, name := w.object(id)
	force := true
	_, err := objects.Patch(w.Context(), name, types.ApplyPatchType, []byte(w.expand(doc)), metav1.PatchOptions{FieldManager: manager, Force: &force})
	require.NoError(w, err)
}

func encoded(value string) string { return base64.StdEncoding.EncodeToString([]byte(value)) }

func pod(doc, more string) string {
	return strings.Replace(doc, "containers:", more+", containers:", 1)
}

func TestDriftThroughAnAlias(t *testing.T) {
	w := begin(t, davit.WithWait(false))
	docs := []string{secret("s", `a: ours, filled: ""`), pod(deployment("web", good), "serviceAccount: ours")}
	w.deploy(docs...)
	w.applyAs("other", "secret/s", secret("s", "a: theirs, filled: issued"))
	w.applyAs("other", "deploy/web", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {serviceAccountName: theirs}}}}")
	assert.Equal(t, 2, w.drift().Count(release.ActionUpdate))

	w.deploy(docs...)
	assert.Equal(t, encoded("ours"), w.field("secret/s", "data.a"))
	assert.Equal(t, encoded("issued"), w.field("secret/s", "data.filled"), "a placeholder is others' to fill")
	assert.Equal(t, "ours", w.field("deploy/web", "spec.template.spec.serviceAccountName"))
	w.noDrift()
	w.traffic.Reset()
	w.deploy(docs...)
	assert.Empty(t, w.traffic.Writes())

	w.applyAs("other", "secret/s", secret("s", "a: again, filled: issued"))
	assert.Equal(t, release.ActionUpdate, w.change(w.drift(), "Secret/s").Action, "also when no entry changes")
}

func TestPodsGetTheAccountThatTheManifestMeans(t *testing.T) {
	w := begin(t, davit.WithWait(false))
	cron := `{apiVersion: batch/v1, kind: CronJob, metadata: {name: cron}, spec: {schedule: "@yearly",
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: x}]}}}}}}`
	for _, c := range []struct{ field, want string }{
		{"serviceAccountName: a", "a"}, {"hostname: none", "<nil>"}, {"serviceAccount: b", "b"}, {"serviceAccount: c", "c"},
		{"hostname: none", "<nil>"}, {"serviceAccountName: d", "d"}, {"serviceAccount: e", "e"}, {`serviceAccountName: ""`, "<nil>"},
	} {
		w.deploy(pod(deployment("web", good), c.field), pod(cron, c.field))
		assert.Equal(t, c.want, w.field("deploy/web", "spec.template.spec.serviceAccountName"), c.field)
		assert.Equal(t, c.want, w.field("cronjob/cron", "spec.jobTemplate.spec.template.spec.serviceAccountName"), c.field)
		w.noDrift()
	}
}

func TestKeyWithNoValueHoldsAnEmptyString(t *testing.T) {
	w := begin(t)
	w.deploy("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels:\n    flag:\n  annotations:\ndata:\n  KEY:\nbinaryData:\n  BIN:\n",
		secret("s", "KEY: null"), strings.Replace(service("web"), "{app: web}", "{app: web, track: null}", 1))
	assert.Equal(t, "map[KEY:]", w.field("cm/a", "data"))
	assert.Equal(t, "map[BIN:]", w.field("cm/a", "binaryData"))
	assert.Equal(t, "", w.field("cm/a", "metadata.labels.flag"))
	assert.Equal(t, "map[KEY:]", w.field("secret/s", "data"))
	assert.Equal(t, "map[app:web track:]", w.field("svc/web", "spec.selector"))
	w.noDrift()
}

func TestFieldsFromBeforeTheFirstApplyLeave(t *testing.T) {
	w := begin(t)
	full := func(name string) string { return container(deployment(name, good), "env: [{name: OLD, value: x}]") }
	for _, name := range []string{"untracked", "now", "later"} {
		w.create("old", meta(spec(full(name), "replicas: 2"), "finalizers: [example.test/theirs]"))
	}
	w.create("old", claim("data"))
	w.edit("controller", "pvc/data", "metadata: {annotations: {set: later}}")
	for _, id := range []string{"deploy/untracked", "deploy/now", "deploy/later", "pvc/data"} {
		w.edit("old", id, "metadata: {managedFields: [{}]}")
	}
	for _, name := range []string{"now", "later"} {
		w.applyAs("kubectl", "deploy/"+name, deployment(name, good))
	}
	w.applyAs("kubectl", "pvc/data", claim("data"))
	w.must(w.install(w.source(full("untracked"), deployment("now", good), full("later"), claim("data")), davit.WithAdoption(release.AdoptUnowned)))
	w.deploy(deployment("untracked", good), deployment("now", good), deployment("later", good), claim("data"))

	for _, name := range []string{"untracked", "now", "later"} {
		assert.NotContains(t, w.field("deploy/"+name, "spec.template"), "OLD", name)
		assert.Equal(t, "2", w.field("deploy/"+name, "spec.replicas"), name)
		assert.Equal(t, "[example.test/theirs]", w.field("deploy/"+name, "metadata.finalizers"), name)
	}
	assert.Equal(t, "later", w.field("pvc/data", "metadata.annotations.set"), "what the cluster gave a claim stays")
	w.noDrift()
}

func TestKeyLeavesASecretThatKubectlAppliedAsStringData(t *testing.T) {
	w := begin(t)
	w.applyAs("kubectl", "secret/s", secret("s", "a: one, b: two"))
	w.must(w.install(w.source(secret("s", "a: one")), davit.WithAdoption(release.AdoptUnowned)))
	assert.Equal(t, "map[a:"+encoded("one")+"]", w.field("secret/s", "data"))
}
