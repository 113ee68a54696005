package wait_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

var (
	untilReady verb = (*wait.Waiter).Ready
	untilGone  verb = (*wait.Waiter).Gone
)

func claim(name, class string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
		spec: {storageClassName: %q, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, class)
}

func (s *scene) lateClass() {
	s.apply(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s},
		provisioner: sim.test/late, volumeBindingMode: WaitForFirstConsumer}`, s.ns))
}

func TestEveryBuiltInKindBecomesReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var targets []wait.Target
	for _, manifest := range []string{
		deployment("d", "nginx"), workload("StatefulSet", "s", "nginx", "replicas: 2"), workload("DaemonSet", "ds", "nginx", ""),
		workload("ReplicaSet", "rs", "nginx", ""), job("j", "busybox", ""), pod("p", "nginx", "Always"), pod("task", "busybox", "Never"),
		claim("c", ""), configMap("m", ""),
		`{apiVersion: v1, kind: ReplicationController, metadata: {name: rc},
			spec: {template: {metadata: {labels: {app: rc}}, spec: {containers: [{name: app, image: nginx}]}}}}`,
		`{apiVersion: v1, kind: Service, metadata: {name: svc}, spec: {ports: [{port: 80}]}}`,
		`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: 1, selector: {matchLabels: {app: none}}}}`,
	} {
		targets = append(targets, wait.Objects(s.apply(manifest)))
	}
	targets = append(targets, wait.Ref(kube.Ref{Kind: "Namespace", Name: s.ns}, kube.Ref{Group: "apiregistration.k8s.io", Kind: "APIService", Name: "v1.apps"}))
	require.NoError(t, s.waiter().Ready(s.ctx, targets...))

	statuses, err := s.waiter().Status(s.ctx, targets...)
	require.NoError(t, err)
	require.Len(t, statuses, 14)
	for _, status := range statuses {
		require.Equal(t, wait.Ready, status.State, status)
	}
	require.Equal(t, "2 of 2 replicas available", statuses[1].Message)
	require.Equal(t, "complete", statuses[4].Message)
}

func TestWhatWillNotRollDoesNotHang(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.lateClass()
	const onDelete = "updateStrategy: {type: OnDelete}"
	updatable := func(image string) []wait.Target {
		return []wait.Target{
			written(s.apply(workload("StatefulSet", "manual", image, onDelete))),
			written(s.apply(workload("DaemonSet", "agent", image, onDelete))),
			written(s.apply(workload("StatefulSet", "canary", image, "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}"))),
		}
	}
	require.NoError(t, s.waiter().Ready(s.ctx, updatable("nginx:1")...))
	require.NoError(t, s.waiter().Ready(s.ctx, append(updatable("nginx:2"),
		written(s.apply(claim("late", s.ns))),
		written(s.apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: agent}}}}`)),
		written(s.apply(workload("Deployment", "paused", "nginx", "paused: true"))),
		written(s.apply(workload("Deployment", "zero", testcluster.ImageInvalid, "replicas: 0"))),
		written(s.apply(job("suspended", "busybox", "suspend: true"))),
	)...))
	for name, image := range map[string]string{"canary-0": "nginx:1", "canary-1": "nginx:2", "manual-0": "nginx:1"} {
		p, err := s.Typed.CoreV1().Pods(s.ns).Get(s.ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, image, p.Spec.Containers[0].Image, name)
	}

	// On the way back, the pod below the partition counts as updated from the start.
	canary := parse(t, pod("canary-1", "", "Always"))
	s.patch(canary, `{metadata: {finalizers: [example.com/hold]}}`)
	p := s.beginAll(untilReady, updatable("nginx:1"))
	p.reports("canary progressing 1 of 2 replicas updated")
	s.patch(canary, `{metadata: {finalizers: null}}`)
	p.succeeds()
}

func TestClaimWhoseClassComesLater(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// A volume that is set aside for the claim, and too small, keeps it from getting another.
	volume := s.apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Mi},
		accessModes: [ReadWriteOnce], csi: {driver: sim.test, volumeHandle: small}, claimRef: {namespace: %[1]s, name: early}}}`, s.ns))
	require.NoError(t, s.waiter(wait.WithCheck(kube.RefOf(volume).GroupKind(), wait.Field(".status.phase", "Available"))).Ready(s.ctx, written(volume)))
	p := s.begin(untilReady, written(s.apply(claim("early", s.ns))))
	p.reports("there is no StorageClass")
	s.lateClass()
	p.succeeds()
	require.Contains(t, fmt.Sprint(p.seen), "not bound before a pod uses it")
}

func TestClaimWhoseClassMayNotBeRead(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.lateClass()
	s.restrict("list, watch", "persistentvolumeclaims, events")
	require.NoError(t, s.waiter().Ready(s.ctx, written(s.apply(claim("late", s.ns)))))

	// A volume that is set aside for the claim, and too small, keeps it from getting another.
	volume := s.apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Mi},
		accessModes: [ReadWriteOnce], csi: {driver: sim.test, volumeHandle: small}, claimRef: {namespace: %[1]s, name: stuck}}}`, s.ns))
	require.NoError(t, wait.New(s.admin, wait.WithCheck(kube.RefOf(volume).GroupKind(), wait.Field(".status.phase", "Available"))).Ready(s.ctx, written(volume)))
	p := s.begin(untilReady, written(s.apply(claim("stuck", "missing"))))
	p.reports("not bound yet")
	_ = p.timesOut()
}

func TestAvailableWithoutAReadyPodIsNotReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	d := s.apply(workload("Deployment", "web", testcluster.ImagePullFailure, "strategy: {rollingUpdate: {maxUnavailable: 1}}"))
	require.NoError(t, s.waiter(wait.WithCheck(kube.RefOf(d).GroupKind(), wait.Condition("Available"))).Ready(s.ctx, written(d)))
	p := s.begin(untilReady, written(d))
	p.reports("0 of 1 replicas available")
	require.Equal(t, wait.Progressing, p.timesOut().Statuses[0].State)
}

func TestTimeoutListsEachUnreadyObject(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	good, bad := s.apply(deployment("good", "nginx")), s.apply(deployment("bad", testcluster.ImageCrashLoop))
	balancer := s.apply(`{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, ports: [{port: 80}]}}`)
	never := kube.Ref{Kind: "Secret", Namespace: s.ns, Name: "never"}
	testcluster.Eventually(t, "the crash", func() bool {
		statuses, err := s.waiter().Status(s.ctx, written(bad))
		return err == nil && strings.Contains(fmt.Sprint(statuses), "CrashLoopBackOff")
	})
	p := s.beginAll(untilReady, []wait.Target{written(good), written(bad), written(balancer), wait.Ref(never)}, wait.WithFailFast(false), wait.WithGrace(0))
	for _, text := range []string{"good ready", "bad progressing 0 of 1 replicas available", "lb progressing", "never absent"} {
		p.reports(text)
	}
	e := p.timesOut()
	require.Len(t, e.Statuses, 3)
	require.Equal(t, "0 of 1 replicas available", e.Statuses[0].Message)
	require.Contains(t, e.Statuses[0].Causes[0].Log, testcluster.CrashLog, "causes are gathered after the deadline")
	require.Equal(t, wait.Status{Ref: kube.RefOf(balancer), State: wait.Progressing, Message: "its load balancer has no address yet"}, e.Statuses[1])
	require.Equal(t, wait.Status{Ref: never, State: wait.Absent, Message: "not found"}, e.Statuses[2])
}

func TestStatusExplainsWhatIsOnlySlow(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	probe := s.apply(deployment("probe", testcluster.ImageHeld))
	unplaced := s.apply(`{apiVersion: v1, kind: Pod, metadata: {name: unplaced},
		spec: {containers: [{name: app, image: nginx}], volumes: [{name: v, persistentVolumeClaim: {claimName: none}}]}}`)
	var statuses []wait.Status
	testcluster.Eventually(t, "both causes", func() bool {
		var err error
		statuses, err = s.waiter().Status(s.ctx, written(probe), written(unplaced))
		require.NoError(t, err)
		return strings.Contains(fmt.Sprint(statuses[0]), "app NotReady") && strings.Contains(fmt.Sprint(statuses[1].Causes), "Unschedulable")
	})
	require.Equal(t, []string{"starting app"}, statuses[0].Causes[0].Log)
	require.Equal(t, wait.Progressing, statuses[0].State)
	require.Equal(t, wait.Progressing, statuses[1].State)
}

func TestCancellationMakesNoMoreRequests(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	ctx, cancel := context.WithCancelCause(s.ctx)
	interrupted := errors.New("interrupted")
	err := s.waiter(wait.WithProgress(func(wait.Status) { cancel(interrupted) })).Ready(ctx, written(s.apply(deployment("web", testcluster.ImageHeld))))
	require.Empty(t, failure(t, err, interrupted).Statuses[0].Causes)
	require.Len(t, s.transport.Requests(), 1)
}

func TestCustomResources(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, apiVersion := s.define(withConditions)
	widget := func(name, metadata string, size int) *unstructured.Unstructured {
		return s.apply(fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: %s, %s}, spec: {size: %d}}`, apiVersion, name, metadata, size))
	}
	report := func(obj *unstructured.Unstructured, conditionType string) {
		s.patch(obj, fmt.Sprintf(`{status: {conditions: [{type: %s, status: "True", reason: Because, observedGeneration: %d}]}}`, conditionType, obj.GetGeneration()), "status")
	}
	w := widget("w", "", 1)
	p := s.begin(untilReady, written(w))
	p.reports("no status yet")
	require.ErrorContains(t, p.timesOut(), "davit.dev/wait: skip or give its kind a check")
	require.NoError(t, s.waiter(wait.WithCheck(kube.RefOf(w).GroupKind(), wait.Exists)).Ready(s.ctx, wait.Objects(w)))
	require.NoError(t, s.waiter().Ready(s.ctx, wait.Ref(kube.RefOf(widget("skipped", "annotations: {davit.dev/wait: skip}", 1)))))

	report(w, "Ready")
	s.transport.Reset()
	require.NoError(t, s.waiter().Ready(s.ctx, written(w)))
	require.Empty(t, s.requests(about("customresourcedefinitions")))

	w = widget("w", "", 2)
	p = s.begin(untilReady, written(w))
	p.reports("from an earlier generation")
	report(w, "Ready")
	p.succeeds()

	report(w, "Stalled")
	require.ErrorContains(t, failure(t, s.waiter().Ready(s.ctx, written(w)), wait.ErrFailed), "Stalled: Because")

	unreported := widget("new", "", 1)
	s.restrict("list", "widgets")
	p = s.begin(untilReady, written(unreported))
	p.reports("though its definition provides for one") // which the caller may not read, but the server publishes
	_ = p.timesOut()

	s.transport.Intercept(gateway(about("openapi")))
	p = s.begin(untilReady, written(unreported))
	p.reports("its definition cannot be read")
	_ = p.timesOut()
}

func TestResourceWhoseDefinitionPromisesNoStatusIsReady(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, apiVersion := s.define("phase: {type: string}")
	w := s.apply(fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: w}}`, apiVersion))
	require.NoError(t, s.waiter().Ready(s.ctx, written(w)))

	p := s.begin(untilReady, written(w), wait.WithCheck(kube.RefOf(w).GroupKind(), wait.Field(".status.phase", "Up")))
	p.reports(".status.phase is not set")
	s.patch(w, `{status: {phase: Up}}`, "status")
	p.succeeds()

	rival := s.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: rivals.%[1]s.test},
		spec: {group: %[1]s.test, scope: Namespaced, names: {kind: Widget, plural: rivals},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, s.ns))
	require.ErrorContains(t, failure(t, s.waiter().Ready(s.ctx, written(rival)), wait.ErrFailed), "already in use")

	w = s.apply(fmt.Sprintf(`{apiVersion: %s, kind: Widget, metadata: {name: new}}`, apiVersion))
	s.restrict("list", "widgets")
	require.NoError(t, s.waiter().Ready(s.ctx, written(w)), "by the schema that the server publishes")
}

func TestSelectorNeedsAMatchAndAllMatches(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.apply(pod("other", testcluster.ImageInvalid, "Always"))
	selector, err := labels.Parse("app in (a,b)")
	require.NoError(t, err)
	target := wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, selector)
	p := s.begin(untilReady, target)
	s.awaitRequests(1, watches)
	require.ErrorContains(t, p.timesOut(), "nothing matches the selector app in (a,b)")

	p = s.begin(untilReady, target)
	a := s.apply(pod("a", testcluster.ImageHeld, "Always"))
	b := s.apply(pod("b", "nginx", "Always"))
	p.reports("/b ready")
	s.delete(a)
	p.succeeds()

	p = s.begin(untilGone, target)
	p.reports("/b progressing")
	s.delete(b)
	p.succeeds()
}

func TestSelectorPassesOverWhatHasBeenReplaced(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	of := func(app string) wait.Target {
		return wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, labels.SelectorFromSet(labels.Set{"app": app}))
	}
	require.NoError(t, s.waiter().Ready(s.ctx, written(s.apply(deployment("web", "nginx")))))
	pods, err := s.Typed.CoreV1().Pods(s.ns).List(s.ctx, metav1.ListOptions{})
	require.NoError(t, err)
	s.patch(parse(t, pod(pods.Items[0].Name, "", "Always")), `{status: {phase: Failed, reason: Evicted}}`, "status")
	require.NoError(t, s.waiter().Ready(s.ctx, of("web")))

	task := s.apply(pod("task", testcluster.ImageFail, "Never"))
	p := s.begin(untilReady, of("task"), wait.WithFailFast(false))
	p.reports("/task failed")
	s.delete(task)
	s.apply(strings.Replace(pod("task", "busybox", "Never"), "name: task", "name: again", 1))
	p.succeeds()
}

func TestTextThatIsNoLabelStaysOutOfSelectors(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var targets []wait.Target
	for _, name := range []string{"a", "b"} {
		obj := s.apply(configMap(name, ""))
		obj.SetLabels(map[string]string{"team": "shop,tier=db"})
		targets = append(targets, written(obj))
	}
	p := s.beginAll(untilGone, targets)
	p.reports("it exists")
	require.Len(t, p.timesOut().Statuses, 2)
}

func TestBadTargets(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for want, target := range map[string]wait.Target{
		"needs a kind and a name":     wait.Written(kube.Ref{Kind: "Pod"}, (*metav1.ObjectMeta)(nil)),
		"may not contain '/'":         wait.Ref(kube.Ref{Kind: "Pod", Namespace: s.ns, Name: "a/b"}),
		"no namespace is given":       wait.Ref(kube.Ref{Kind: "Pod", Name: "p"}),
		"unknown kind Nonsense":       wait.Ref(kube.Ref{Kind: "Nonsense", Name: "p"}),
		"object 1 to wait for is nil": wait.Objects(nil),
		"needs a kind and a selector": wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, nil),
		"can match nothing":           wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, labels.Nothing()),
		"not a valid label value":     wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, labels.SelectorFromSet(labels.Set{"app": "a,b"})),
		"not a valid label key":       wait.Selector(schema.GroupKind{Kind: "Pod"}, s.ns, labels.SelectorFromSet(labels.Set{"!a,b": "c"})),
		"cannot wait in namespace":    wait.Selector(schema.GroupKind{Kind: "Pod"}, "a/..", labels.Everything()),
	} {
		require.ErrorContains(t, s.waiter().Ready(s.ctx, target), want)
	}
	require.NoError(t, s.waiter().Ready(s.ctx, wait.Target{}))
	require.ErrorContains(t, wait.New(nil).Ready(s.ctx), "no cluster")
}
