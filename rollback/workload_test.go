package rollback_test

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/faults"
	"github.com/davit/davit/internal/testcluster/programs"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/wait"
)

func TestUndoEndsWhereKubectlDoes(t *testing.T) {
	eachKind(t, func(t *testing.T, s *scene) {
		kubectl := programs.Must(t, programs.Kubectl())["kubectl"]
		twin := *s
		twin.ns = s.Namespace(t)
		s.rollOut("web", v1, v2, v3)
		twin.rollOut("web", v1, v2, v3)
		for _, step := range []struct {
			revision int64
			image    string
		}{{0, "v2"}, {1, "v1"}, {0, "v2"}} {
			out, err := exec.CommandContext(s.ctx, kubectl, "--kubeconfig", s.Kubeconfig(t), "--cache-dir", t.TempDir(), "-n", twin.ns,
				"rollout", "undo", s.kind+"/web", fmt.Sprint("--to-revision=", step.revision)).CombinedOutput()
			require.NoError(t, err, string(out))
			result := s.undo(step.revision)
			assert.True(t, result.Changed)
			assert.Equal(t, "sim.test/ready:"+step.image, s.image())
			assert.Equal(t, twin.template("web"), s.template("web"))
			assert.Equal(t, s.template("web"), result.Template)
			assert.Zero(t, result.Release)
			assert.True(t, slices.ContainsFunc(s.pods(), func(p corev1.Pod) bool {
				return p.Spec.Containers[0].Image == s.image() && p.Status.Phase == corev1.PodRunning
			}), "it waits for the rollout")
			twin.await("web")
		}
	})
}

func TestHistoryHoldsOnlyWhatTheWorkloadOwns(t *testing.T) {
	eachKind(t, func(t *testing.T, s *scene) {
		s.rollOut("web", v1)
		s.patch(`{"metadata":{"annotations":{"kubernetes.io/change-cause":"second"}},
			"spec":{"template":{"spec":{"containers":[{"name":"app","image":"sim.test/ready:v2"}]}}}}`)
		s.await("web")
		s.rollOut("neighbour", v3, `{name: app, image: "sim.test/ready:v4"}`, `{name: app, image: "sim.test/ready:v5"}`)

		history, err := s.WorkloadHistory(s.ctx, kube.Ref{Kind: s.kind, Namespace: s.ns, Name: "web"})
		require.NoError(t, err)
		var lines []string
		for _, rev := range history {
			lines = append(lines, fmt.Sprintf("%d %s %q %t", rev.Revision, rev.Template.Spec.Containers[0].Image, rev.ChangeCause, rev.Current))
			assert.Equal(t, map[string]string{"app": "web"}, rev.Template.Labels)
			assert.Contains(t, rev.Name, "web-")
			assert.NotZero(t, rev.Created)
		}
		assert.Equal(t, []string{`1 sim.test/ready:v1 "" false`, `2 sim.test/ready:v2 "second" true`}, lines)

		_, err = s.Workload(s.ctx, s.web, 3)
		require.ErrorIs(t, err, rollback.ErrUnknownRevision)
		assert.ErrorContains(t, err, s.web.String()+": it has no revision 3: its history holds [1 2]")

		s.undo(rollback.Previous)
		assert.NotContains(t, s.get("web").GetAnnotations(), "kubernetes.io/change-cause")
		s.undo(rollback.Previous)
		assert.Equal(t, "second", s.get("web").GetAnnotations()["kubernetes.io/change-cause"])
	})
}

func TestNothingIsWrittenWithoutNeed(t *testing.T) {
	eachKind(t, func(t *testing.T, s *scene) {
		s.rollOut("web", v1)
		first := s.template("web")
		_, err := s.Workload(s.ctx, s.web, rollback.Previous)
		require.ErrorIs(t, err, rollback.ErrNoHistory)
		s.rollOut("web", v2)

		skipped := s.undo(2, davit.WithAnnotations(map[string]string{"a": "b"}))
		assert.True(t, skipped.Skipped && !skipped.Changed && skipped.Plan.Empty())

		dry := s.undo(rollback.Previous, davit.WithDryRun(true))
		assert.False(t, dry.Skipped || dry.Changed)
		assert.EqualValues(t, 1, dry.Revision)
		assert.Equal(t, first, dry.Template)
		assert.Contains(t, dry.Plan.Changes[0].Diff,
			release.FieldDiff{Path: "spec.template.spec.containers[name=app].image", Live: "sim.test/ready:v2", Wanted: "sim.test/ready:v1"})

		refused := errors.New("not today")
		_, err = s.Workload(s.ctx, s.web, 1, davit.WithApproval(func(context.Context, *release.Plan) error { return refused }))
		require.ErrorIs(t, err, refused)
		_, err = s.Workload(s.ctx, s.web, 1, davit.WithPlanDigest(skipped.Plan.Digest))
		require.ErrorIs(t, err, release.ErrPlanChanged)
		assert.Empty(t, s.transport.Writes())

		s.undo(1, davit.WithPlanDigest(dry.Plan.Digest), davit.WithDescription("bad release"), davit.WithAnnotations(map[string]string{"ticket": "42"}))
		assert.Len(t, s.transport.Writes(), 1)
		assert.Subset(t, s.get("web").GetAnnotations(), map[string]string{"ticket": "42", "kubernetes.io/change-cause": "bad release"})
	})
}

func TestRefusals(t *testing.T) {
	s := newScene(t, "Deployment")
	s.rollOut("web", v1, v2)
	s.patch(`{"spec":{"paused":true}}`)
	for name, c := range map[string]struct {
		ref      kube.Ref
		revision int64
		option   davit.Option
		want     error
	}{
		"another kind":   {ref: kube.Ref{Group: "batch", Kind: "Job", Namespace: s.ns, Name: "web"}, want: rollback.ErrUnsupportedKind},
		"another group":  {ref: kube.Ref{Group: "apps.example.com", Kind: "StatefulSet", Namespace: s.ns, Name: "web"}, want: rollback.ErrUnsupportedKind},
		"no namespace":   {ref: kube.Ref{Kind: "Deployment", Name: "web"}, want: release.ErrInvalid},
		"no name":        {ref: s.ref(""), want: release.ErrInvalid},
		"absent":         {ref: s.ref("other"), want: release.ErrNotFound},
		"negative":       {ref: s.web, revision: -1, want: rollback.ErrUnknownRevision},
		"paused":         {ref: s.web, want: rollback.ErrPaused},
		"no time":        {ref: s.web, option: davit.WithTimeout(0), want: release.ErrInvalid},
		"bad annotation": {ref: s.web, option: davit.WithAnnotations(map[string]string{"a b": ""}), want: release.ErrInvalid},
	} {
		_, err := s.Workload(s.ctx, c.ref, c.revision, c.option)
		assert.ErrorIs(t, err, c.want, name)
		if c.ref != s.web {
			_, err = s.WorkloadHistory(s.ctx, c.ref)
			assert.ErrorIs(t, err, c.want, name)
		}
	}
	assert.Empty(t, s.transport.Writes())
}

// beforeWrite runs f between the undo's reading and its first write.
func (s *scene) beforeWrite(f func()) {
	var once sync.Once
	s.transport.Intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if faults.Describe(req).Write {
			once.Do(f)
		}
		return next.RoundTrip(req)
	})
}

func TestConcurrentEditsStay(t *testing.T) {
	eachKind(t, func(t *testing.T, s *scene) {
		s.rollOut("web", v1, v2)
		s.beforeWrite(func() { s.apply("web", v3) })
		result, err := s.Workload(s.ctx, s.web, 1)
		require.ErrorIs(t, err, release.ErrConflict)
		assert.False(t, result.Changed)
		assert.Equal(t, "sim.test/ready:v3", s.image())

		s.beforeWrite(func() { s.patch(`{"metadata":{"annotations":{"theirs":"kept"}},"spec":{"minReadySeconds":1}}`) })
		s.undo(1)
		assert.Equal(t, "sim.test/ready:v1", s.image())
		assert.Equal(t, "kept", s.get("web").GetAnnotations()["theirs"])
		seconds, _, _ := unstructured.NestedInt64(s.get("web").Object, "spec", "minReadySeconds")
		assert.EqualValues(t, 1, seconds)
	})
}

func TestLostReplyDoesNotUndoTwice(t *testing.T) {
	s := newScene(t, "Deployment")
	s.rollOut("web", v1, v2)
	hook, lost := faults.LoseReply(1)
	s.transport.Intercept(faults.Unavailable(4))
	s.transport.Intercept(hook)
	assert.True(t, s.undo(rollback.Previous).Changed)
	<-lost
	assert.Equal(t, "sim.test/ready:v1", s.image())
}

func TestPreviousBeforeTheNewRevisionExists(t *testing.T) {
	s := newScene(t, "Deployment")
	s.rollOut("web", v1, v2)
	// A quota keeps the controller from making a ReplicaSet for the third template.
	_, err := s.Typed.CoreV1().ResourceQuotas(s.ns).Create(s.ctx, &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "two"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"count/replicasets.apps": resource.MustParse("2")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	testcluster.Eventually(t, "the quota to count", func() bool {
		quota, err := s.Typed.CoreV1().ResourceQuotas(s.ns).Get(s.ctx, "two", metav1.GetOptions{})
		return err == nil && len(quota.Status.Used) > 0
	})
	s.patch(`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"sim.test/ready:v3"}]}}}}`)
	history, err := s.WorkloadHistory(s.ctx, s.web)
	require.NoError(t, err)
	require.Len(t, history, 2)

	s.undo(rollback.Previous, davit.WithWait(false))
	assert.Equal(t, "sim.test/ready:v2", s.image())
}

func TestStatefulSetGetsPastItsStuckPod(t *testing.T) {
	s := newScene(t, "StatefulSet")
	s.apply("web", v1, "replicas: 2")
	s.await("web")
	healthy := s.pods()[0]
	s.apply("web", held, "replicas: 2")
	testcluster.Eventually(t, "the stuck pod", func() bool {
		return slices.ContainsFunc(s.pods(), func(p corev1.Pod) bool { return p.Spec.Containers[0].Image == testcluster.ImageHeld })
	})

	result := s.undo(rollback.Previous)
	assert.Equal(t, []string{s.web.String() + ": deleted pod web-1, which was stuck on an abandoned revision"}, result.Plan.Warnings)
	pods := s.pods()
	require.Len(t, pods, 2)
	assert.Equal(t, healthy.UID, pods[0].UID)
	assert.Equal(t, "sim.test/ready:v1", pods[1].Spec.Containers[0].Image)
}

func TestUndoToABrokenRevisionSaysWhy(t *testing.T) {
	s := newScene(t, "Deployment")
	s.apply("web", `{name: app, image: "`+testcluster.ImageInvalid+`"}`)
	s.rollOut("web", v2)
	result, err := s.Workload(s.ctx, s.web, 1)
	require.ErrorIs(t, err, wait.ErrFailed)
	assert.ErrorContains(t, err, "InvalidImageName")
	assert.True(t, result.Changed)
}

func TestAbandonedProgressDeadlineDoesNotFailTheUndo(t *testing.T) {
	s := newScene(t, "Deployment")
	s.apply("web", v2, "progressDeadlineSeconds: 1")
	// The bad rollout only adds a field, so the undo leaves nothing in managedFields.
	testcluster.Eventually(t, "the first rollout", func() bool { return s.status().State == wait.Ready })
	s.patch(`{"spec":{"template":{"metadata":{"annotations":{"` + testcluster.AnnotationBehave + `":"` + testcluster.ImageHeld + `"}}}}}`)
	testcluster.Eventually(t, "the deadline to pass", func() bool { return s.status().State == wait.Failed })
	s.patch(`{"spec":{"progressDeadlineSeconds":600}}`) // the condition stays, and a busy machine cannot fail the undo itself
	s.undo(rollback.Previous)
	assert.Empty(t, s.template("web").Annotations)
	assert.Equal(t, wait.Ready, s.status().State)
}

func (s *scene) status() wait.Status {
	statuses, err := wait.New(s.admin.Cluster(), wait.WithSettle(0)).Status(s.ctx, wait.Ref(s.web))
	require.NoError(s.t, err)
	return statuses[0]
}
