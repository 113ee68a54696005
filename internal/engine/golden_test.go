package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// These digests are stored, or held by people who have reviewed a plan. They are those of format 1, and never change.

func goldenKey() release.Key { return release.Key{Namespace: "shop", Name: "app"} }

func goldenObject(t *testing.T, stage int, hook *record.Hook, doc string) *object {
	parsed, err := manifest.YAML([]byte(doc)).Render(t.Context(), manifest.Input{})
	require.NoError(t, err)
	m := parsed.Stages[0].Objects[0]
	o := &object{ref: kube.RefOf(m.Unstructured), stage: stage, hook: hook}
	o.resource.GroupVersionResource = m.GroupVersionKind().GroupVersion().WithResource("")
	_, err = normalise(o, m.Object, goldenKey())
	require.NoError(t, err)
	return o
}

func goldenLive(t *testing.T) *meta {
	live := &meta{}
	require.NoError(t, yaml.Unmarshal([]byte(`metadata: {uid: u-1, labels: {davit.dev/release: app, davit.dev/namespace: shop},
  managedFields: [{manager: other, operation: Update, fieldsV1: {"f:x": {}}}, {manager: davit, operation: Apply, fieldsV1: {"f:data": {"f:v": {}}}}]}`), live))
	live.ManagedFields[1].Time = &metav1.Time{Time: time.Unix(1700000000, 0)}
	return live
}

func TestGoldenDigests(t *testing.T) {
	config := goldenObject(t, 0, nil, `{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop, uid: x, annotations: {}}, data: {v: "<é\u0085>"}}`)
	secret := goldenObject(t, 0, nil, `{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop}, stringData: {a: pass}}`)
	web := goldenObject(t, 1, nil, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop, annotations: {davit.dev/restart-on-config: "true"}},
  status: {}, spec: {replicas: 2, paused: null, template: {spec: {serviceAccountName: runner,
    containers: [{name: main, envFrom: [{configMapRef: {name: a}}], env: [{name: A, value: "1"}, {name: A, value: "2"}]}]}}}}`)
	widget := goldenObject(t, 1, nil, `{apiVersion: shop.test/v1, kind: Widget, metadata: {name: w, namespace: shop}, spec: {big: 4611686018427387905, ratio: 0.5, none: null}}`)
	const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: j, namespace: shop}}`
	bare := goldenObject(t, 0, &record.Hook{Phases: []manifest.Phase{manifest.PreInstall}}, job)
	full := goldenObject(t, 0, &record.Hook{Phases: []manifest.Phase{manifest.PreUpgrade, manifest.PostUpgrade}, Weight: -2,
		Delete: []manifest.DeletePolicy{manifest.DeleteOnSuccess, manifest.DeleteOnFailure}, SelfContained: true}, job)

	plain := &rendering{objects: []*object{secret, config}}
	require.NoError(t, plain.finish())
	whole := &rendering{objects: []*object{widget, web, secret, config}, hooks: []*object{bare, full},
		info: manifest.Info{Name: "x", Version: "1.0", AppVersion: "\"a\""}, notes: "line\n", values: []byte(`{"a":1}`)}
	require.NoError(t, whole.finish())

	r := &run{rules: rules{identity: identity{key: goldenKey(), manager: "davit"}, Settings: &opt.Settings{}}}
	change := func(o *object, action release.Action, phase manifest.Phase, live *meta) *step {
		return &step{Change: release.Change{Ref: o.ref, Action: action, Phase: phase}, want: o, live: live}
	}
	p := &plan{Target: Target{Operation: release.OperationUpgrade}, rendering: whole,
		wanted:  []*step{change(config, release.ActionUpdate, "", goldenLive(t)), change(secret, release.ActionUnchanged, "", goldenLive(t)), change(web, release.ActionCreate, "", nil)},
		dropped: []*step{change(widget, release.ActionDelete, "", goldenLive(t))},
		pre:     []*step{change(full, release.ActionCreate, manifest.PreUpgrade, goldenLive(t))},
	}
	r.seal(p)
	mend := &plan{Target: Target{Operation: release.OperationInstall}, rendering: plain, mend: true}
	r.seal(mend)

	assert.Equal(t, map[string]string{
		"ConfigMap": "f429e63cbb4732ebb84cce3a9c864d41", "Secret": "1cde919f0e4068724339daabc89fdf91", "Deployment": "70afe0b7d70cde68e4adaa2a50eaa60b",
		"Widget": "ed6b2636645d4df750aa490d7bdddef0", "Job": "b8f8d53673710e242a0eb543a28d4001",
		"plain rendering": "7d566992f9ce5bbe1c0f1330ca8610c7", "rendering with hooks": "e045e653539199177fe8b292edbc2956",
		"fingerprint": "6e4552c807b6e9f69dce73e55ea50c7c", "plan": "c264a90f75dab050dfb028beaf88199c", "plan that mends": "e9a0db7d506aaf833db5660c41f16c13",
	}, map[string]string{
		"ConfigMap": config.digest, "Secret": secret.digest, "Deployment": web.digest, "Widget": widget.digest, "Job": bare.digest,
		"plain rendering": plain.digest, "rendering with hooks": whole.digest,
		"fingerprint": r.fingerprint(goldenLive(t)), "plan": p.planDigest, "plan that mends": mend.planDigest,
	})
}
