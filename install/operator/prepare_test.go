package operator_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
)

func render(src manifest.Source) (*manifest.Bundle, error) {
	return manifest.Render(context.Background(), src, manifest.Input{Name: "product", Namespace: "home"})
}

func TestPrepareTakesTheLastResourceAndEditsIt(t *testing.T) {
	p := operator.Kyma()
	apart := yaml(`{apiVersion: installer.kyma-project.io/v1alpha1, kind: Installation, spec: {version: apart}, status: {state: Installed},
		metadata: {name: kyma-installation, labels: {action: install}, annotations: {davit.dev/ignore-fields: spec.url}}}`)
	b, err := render(p.Prepare(manifest.Stages(resource(p, "among"), apart, definition(p)), nil, func(u *unstructured.Unstructured) {
		u.SetLabels(map[string]string{"action": "install", "seen-in": u.GetNamespace()})
	}))
	require.NoError(t, err)
	require.Len(t, b.Objects(), 2)
	last := b.Objects()[1]
	assert.Equal(t, p.Resource, kube.RefOf(last.Unstructured))
	assert.Equal(t, object{"version": "apart"}, last.Object["spec"])
	assert.Equal(t, map[string]string{"seen-in": "default"}, last.GetLabels())
	assert.NotContains(t, last.Object, "status")
	assert.Equal(t, "skip", last.GetAnnotations()[manifest.AnnotationWait])
	assert.Contains(t, last.GetAnnotations()[manifest.AnnotationIgnoreFields], "spec.url, ")
	assert.Equal(t, []string{"the source has no Deployment/kyma-installer/kyma-installer, so an upgrade will not replace the operator"}, b.Warnings)
}

func TestPrepareLeavesItsSourceUnchanged(t *testing.T) {
	p := operator.Kyma()
	shared, err := render(manifest.Stages(resource(p, "v1"), deployment(p.Deployment, "v1", "image")))
	require.NoError(t, err)
	_, err = render(p.Prepare(manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) { return shared, nil })))
	require.NoError(t, err)
	require.Len(t, shared.Objects(), 2)
	assert.Equal(t, "install", shared.Objects()[0].GetLabels()["action"])
	assert.Empty(t, shared.Objects()[1].GetAnnotations())
}

func TestKymasOverrides(t *testing.T) {
	b, err := render(operator.Kyma().Overrides(
		operator.Override{Key: "global.domain", Value: "first", Secret: true}, operator.Override{Key: "global.domain", Value: "example.com"},
		operator.Override{Component: "dex", Key: "replicas", Value: "2"}, operator.Override{Component: "dex", Key: "password", Value: "abc", Secret: true},
	))
	require.NoError(t, err)
	got := map[string][]any{}
	for _, obj := range b.Objects() {
		got[kube.RefOf(obj.Unstructured).String()] = []any{obj.GetLabels(), obj.Object["data"]}
	}
	dex := map[string]string{"installer": "overrides", "component": "dex"}
	assert.Equal(t, map[string][]any{
		"ConfigMap/kyma-installer/global-installer-config": {map[string]string{"installer": "overrides"}, object{"global.domain": "example.com"}},
		"ConfigMap/kyma-installer/dex-installer-config":    {dex, object{"replicas": "2"}},
		"Secret/kyma-installer/dex-installer-config":       {dex, object{"password": "YWJj"}},
	}, got)
}

func TestBadInput(t *testing.T) {
	p, other, broken := operator.Kyma(), operator.Kyma(), operator.Kyma()
	other.Resource.Name = "mine"
	broken.Status.Run, broken.Status.Phases["Odd"] = "status[", operator.Pending
	for want, src := range map[string]manifest.Source{
		"has no Installation/default/kyma-installation: add it": p.Prepare(definition(p)),
		"only Installation/mine":                                p.Prepare(resource(other, "v1")),
		"an edit turned":                                        p.Prepare(resource(p, "v1"), func(u *unstructured.Unstructured) { u.SetName("x") }),
		"the source is nil":                                     p.Prepare(nil),
		"Resource needs a group":                                operator.Protocol{}.Prepare(resource(p, "v1")),
		"must map Odd":                                          broken.Prepare(resource(p, "v1")),
		"Status.Run: cannot read a path":                        broken.Prepare(resource(p, "v1")),
		"cannot be an override's key":                           p.Overrides(operator.Override{Key: "a b", Value: "hunter2", Secret: true}),
		"is not UTF-8":                                          p.Overrides(operator.Override{Key: "a", Value: "caf\xe9"}),
		"leave the component out":                               p.Overrides(operator.Override{Component: "global", Key: "a"}),
		"a component's name":                                    p.Overrides(operator.Override{Component: "Dex", Key: "a"}),
		"has no Global":                                         operator.Protocol{}.Overrides(operator.Override{Key: "a"}),
	} {
		_, err := render(src)
		require.ErrorIs(t, err, release.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}

	s := newScene(t, func(p *operator.Protocol) { p.Trigger.Label = "" })
	_, stateErr := s.State(s.ctx)
	_, watchErr := s.follow()
	_, selectorErr := s.Require(s.ctx, s.key, operator.Prerequisites{Source: definition(p)})
	for _, err := range []error{stateErr, watchErr, selectorErr, s.Start(s.ctx), s.Uninstall(s.ctx)} {
		assert.ErrorIs(t, err, release.ErrInvalid)
	}
	assert.Empty(t, s.transport.Requests())
}

func TestReleaseLeavesTheTriggerAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	p := s.protocol
	// check puts the resource through an upgrade, a mend and a rollback.
	check := func(trigger string, phase operator.Phase) {
		s.deploy(product(p, "v2"))
		s.patch(`{"spec":{"version":"drifted"}}`)
		assert.True(t, s.deploy(product(p, "v2")).Changed)
		assert.Equal(t, object{"version": "v2"}, s.live().Object["spec"])
		_, err := rollback.New(s.admin).Rollback(s.ctx, s.key, 1)
		require.NoError(t, err)
		assert.Equal(t, trigger, s.trigger())
		assert.Equal(t, phase, s.phase())
		drift, err := s.admin.Drift(s.ctx, s.key)
		require.NoError(t, err)
		assert.True(t, drift.Empty())
	}
	s.deploy(product(p, "v1"))
	require.NoError(t, s.Start(s.ctx))
	check("install", operator.Pending)
	s.patch(cleared, installed)
	check("", operator.Installed)

	s.remove()
	s.deploy(product(p, "v1"))
	assert.Equal(t, operator.Prepared, s.phase())
}

func TestAdoptionDuringARunKeepsTheTrigger(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.deploy(definition(s.protocol))
	b, err := render(resource(s.protocol, "v0"))
	require.NoError(t, err)
	byHand := b.Objects()[0].Unstructured
	byHand.Object["status"] = object{"state": "InProgress"}
	_, err = resources(s.Cluster, s.protocol).Create(s.ctx, byHand, metav1.CreateOptions{FieldManager: "kubectl-client-side-apply"})
	require.NoError(t, err)

	s.deploy(product(s.protocol, "v1"), davit.WithAdoption(release.AdoptUnowned))
	assert.Equal(t, object{"version": "v1"}, s.live().Object["spec"])
	assert.Equal(t, "install", s.trigger())
	assert.Equal(t, operator.InProgress, s.phase())
}

func TestPrerequisites(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	key, tiller := release.Key{Namespace: s.ns, Name: "tiller"}, types.NamespacedName{Name: "tiller"}
	pre := operator.Prerequisites{Source: deployment(tiller, "v1", testcluster.ImageSlow), LabelSelector: "name=tiller"}
	_, err := s.Require(s.ctx, key, pre, davit.WithDryRun(true))
	require.NoError(t, err)
	require.Empty(t, s.transport.Writes())

	result, err := s.Require(s.ctx, key, pre, davit.WithWait(false))
	require.NoError(t, err)
	assert.Equal(t, release.OperationInstall, result.Release.Operation)
	pods, err := s.Typed.CoreV1().Pods(s.ns).List(s.ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
	require.NoError(t, err)
	require.Len(t, pods.Items, 1)
	assert.True(t, pods.Items[0].Status.ContainerStatuses[0].Ready)

	pre.Source = deployment(tiller, "v1", testcluster.ImageReady)
	result, err = s.Require(s.ctx, key, pre)
	require.NoError(t, err)
	assert.Equal(t, release.OperationUpgrade, result.Release.Operation)

	_, err = s.Require(s.ctx, key, operator.Prerequisites{LabelSelector: "name=other", Timeout: 300 * time.Millisecond})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "timed out after 300ms")
}
