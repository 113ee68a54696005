package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

// These digests are stored, or held by people who have reviewed a plan. They are those of format 1, and never change.
func TestGoldenDigests(t *testing.T) {
	first := objects(t, `{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop}, stringData: {a: pass}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: shop, uid: x, annotations: {}}, data: {v: "<é\u0085>"}}`)
	second := objects(t, `{apiVersion: shop.test/v1, kind: Widget, metadata: {name: w, namespace: shop}, spec: {big: 4611686018427387905, ratio: 0.5, none: null}}`,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop, annotations: {davit.dev/restart-on-config: "true"}},
  status: {}, spec: {replicas: 2, paused: null, template: {spec: {serviceAccountName: runner,
    containers: [{name: main, envFrom: [{configMapRef: {name: a}}], env: [{name: A, value: "1"}, {name: A, value: "2"}]}]}}}}`)
	job := objects(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: j, namespace: shop}}`)[0]
	plain := render(t, &manifest.Bundle{Stages: []manifest.Stage{{Objects: first}}}, nil)
	whole := render(t, &manifest.Bundle{
		Info: manifest.Info{Name: "x", Version: "1.0", AppVersion: `"a"`}, Notes: "line\n", Stages: []manifest.Stage{{Objects: first}, {Objects: second}},
		Hooks: []manifest.Hook{{Object: job, Phases: []manifest.Phase{manifest.PreInstall}}, {
			Object: job, Phases: []manifest.Phase{manifest.PreUpgrade, manifest.PostUpgrade}, Weight: -2,
			Delete: []manifest.DeletePolicy{manifest.DeleteOnSuccess, manifest.DeleteOnFailure}, SelfContained: true,
		}},
	}, manifest.Values{"a": int64(1)})
	config, secret, web, widget := whole.Objects[0], whole.Objects[1], whole.Objects[2], whole.Objects[3]

	change := func(o *object.Object, action release.Action, phase manifest.Phase, metadata string) Step {
		return Step{Change: release.Change{Ref: o.Ref, Action: action, Phase: phase}, Want: o, Live: live(t, metadata)}
	}
	upgrade := &Plan{
		Rules: rules(nil), Operation: release.OperationUpgrade, Rendering: whole, Scope: Revise,
		Wanted:  []Step{change(config, release.ActionUpdate, "", ours), change(secret, release.ActionUnchanged, "", ours), change(web, release.ActionCreate, "", "")},
		Dropped: []Step{change(widget, release.ActionDelete, "", ours)},
		Pre:     []Step{change(whole.Hooks[1], release.ActionCreate, manifest.PreUpgrade, ours)},
	}
	mend := &Plan{Rules: rules(nil), Operation: release.OperationInstall, Rendering: plain}

	assert.Equal(t, map[string]string{
		"ConfigMap": "f429e63cbb4732ebb84cce3a9c864d41", "Secret": "1cde919f0e4068724339daabc89fdf91", "Deployment": "70afe0b7d70cde68e4adaa2a50eaa60b",
		"Widget": "ed6b2636645d4df750aa490d7bdddef0", "Job": "b8f8d53673710e242a0eb543a28d4001",
		"plain rendering": "7d566992f9ce5bbe1c0f1330ca8610c7", "rendering with hooks": "e045e653539199177fe8b292edbc2956",
		"fingerprint": "6e4552c807b6e9f69dce73e55ea50c7c", "plan": "c264a90f75dab050dfb028beaf88199c", "plan that mends": "e9a0db7d506aaf833db5660c41f16c13",
	}, map[string]string{
		"ConfigMap": config.Digest, "Secret": secret.Digest, "Deployment": web.Digest, "Widget": widget.Digest, "Job": whole.Hooks[0].Digest,
		"plain rendering": plain.Digest, "rendering with hooks": whole.Digest,
		"fingerprint": upgrade.Fingerprint(live(t, ours)), "plan": upgrade.digest(), "plan that mends": mend.digest(),
	})
}
