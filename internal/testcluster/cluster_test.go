package testcluster_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/kubelettest"
)

var env testcluster.Shared

func TestMain(m *testing.M) {
	code := m.Run()
	env.Stop()
	os.Exit(code)
}

func Example() {
	node, err := env.Must().Typed.CoreV1().Nodes().Get(context.Background(), testcluster.NodeName, metav1.GetOptions{})
	fmt.Println(node.Name, node.Spec.Taints, node.Status.Addresses, err)
	// Output: simulated [] [] <nil>
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
}

func podSpec(image string, policy corev1.RestartPolicy) corev1.PodSpec {
	return corev1.PodSpec{RestartPolicy: policy, Containers: []corev1.Container{{Name: "app", Image: image}}}
}

type client[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

func create[T any](t *testing.T, c client[T], obj T) {
	t.Helper()
	_, err := c.Create(t.Context(), obj, metav1.CreateOptions{})
	require.NoError(t, err)
}

func until[T any](t *testing.T, c client[T], name string, done func(T) bool) {
	t.Helper()
	testcluster.Eventually(t, name, func() bool {
		obj, err := c.Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && done(obj)
	})
}

// summary is the phase, then the first container's reason for waiting or "ready".
func summary(p *corev1.Pod) string {
	s := string(p.Status.Phase)
	for _, c := range p.Status.ContainerStatuses {
		if c.State.Waiting != nil {
			s += " " + c.State.Waiting.Reason
		} else if c.Ready {
			s += " ready"
		}
	}
	return s
}

func is(want string) func(*corev1.Pod) bool {
	return func(p *corev1.Pod) bool { return summary(p) == want }
}

func TestKubeletBehavesAsARealOne(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	kubelettest.Run(t, c.Typed, c.Namespace(t), "")
}

func TestBehaveChangesWhatPodsDo(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	ns := c.Namespace(t)
	pods := c.Typed.CoreV1().Pods(ns)
	create(t, pods, &corev1.Pod{ObjectMeta: named("held"), Spec: podSpec(testcluster.ImageHeld+":v2", "Never")})
	create(t, pods, &corev1.Pod{ObjectMeta: named("crash"), Spec: podSpec(testcluster.ImageCrashLoop, "Always")})
	until(t, pods, "held", is("Running"))
	until(t, pods, "crash", is("Running CrashLoopBackOff"))

	log, err := pods.GetLogs("crash", &corev1.PodLogOptions{}).DoRaw(t.Context())
	require.NoError(t, err)
	require.True(t, strings.HasSuffix(string(log), testcluster.CrashLog+"\n"), string(log))
	_, err = kubernetes.NewForConfigOrDie(c.User(t, "nobody")).CoreV1().Pods(ns).GetLogs("crash", &corev1.PodLogOptions{}).DoRaw(t.Context())
	require.True(t, apierrors.IsForbidden(err), err)

	c.Behave(t, ns, "app in (held,crash)", testcluster.ImageReady)
	until(t, pods, "held", is("Succeeded"))
	until(t, pods, "crash", is("Running ready"))
}

func TestMissingConfiguration(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	ns := c.Namespace(t)
	pods := c.Typed.CoreV1().Pods(ns)
	for name, image := range map[string]string{"strict": testcluster.ImageNeedsConfig, "lax": "nginx"} {
		spec := podSpec(image, "Always")
		spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "s"}}}}
		create(t, pods, &corev1.Pod{ObjectMeta: named(name), Spec: spec})
	}
	until(t, pods, "lax", is("Running ready"))
	until(t, pods, "strict", is("Pending CreateContainerConfigError"))
	create(t, c.Typed.CoreV1().Secrets(ns), &corev1.Secret{ObjectMeta: named("s")})
	until(t, pods, "strict", is("Running ready"))
}

func TestWorkloadsBecomeReady(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	ns := c.Namespace(t)
	apps, jobs := c.Typed.AppsV1(), c.Typed.BatchV1().Jobs(ns)
	template := func(name string) (*metav1.LabelSelector, corev1.PodTemplateSpec) {
		return &metav1.LabelSelector{MatchLabels: named(name).Labels}, corev1.PodTemplateSpec{ObjectMeta: named(name), Spec: podSpec("nginx", "Always")}
	}
	d, s, ds := &appsv1.Deployment{ObjectMeta: named("d")}, &appsv1.StatefulSet{ObjectMeta: named("s")}, &appsv1.DaemonSet{ObjectMeta: named("ds")}
	d.Spec.Selector, d.Spec.Template = template("d")
	s.Spec.Selector, s.Spec.Template = template("s")
	s.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*claim("data", nil)}
	ds.Spec.Selector, ds.Spec.Template = template("ds")
	create(t, apps.Deployments(ns), d)
	create(t, apps.StatefulSets(ns), s)
	create(t, apps.DaemonSets(ns), ds)
	for name, image := range map[string]string{"good": "busybox", "bad": testcluster.ImageFail} {
		create(t, jobs, &batchv1.Job{ObjectMeta: named(name), Spec: batchv1.JobSpec{
			BackoffLimit: new(int32), Template: corev1.PodTemplateSpec{Spec: podSpec(image, "Never")},
		}})
	}
	until(t, apps.Deployments(ns), "d", func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 1 })
	until(t, apps.StatefulSets(ns), "s", func(s *appsv1.StatefulSet) bool { return s.Status.ReadyReplicas == 1 })
	until(t, apps.DaemonSets(ns), "ds", func(d *appsv1.DaemonSet) bool { return d.Status.NumberAvailable == 1 })
	until(t, jobs, "good", func(j *batchv1.Job) bool { return j.Status.CompletionTime != nil })
	until(t, jobs, "bad", func(j *batchv1.Job) bool { return j.Status.Failed == 1 })
	until(t, c.Typed.CoreV1().PersistentVolumeClaims(ns), "data-s-0", bound)
}

func claim(name string, class *string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: named(name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{"storage": resource.MustParse("1Gi")}},
	}}
}

func bound(c *corev1.PersistentVolumeClaim) bool { return c.Status.Phase == corev1.ClaimBound }

func TestClaimBindsAtFirstUseAndBoundPodIsDeleted(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	ns := c.Namespace(t)
	claims, pods := c.Typed.CoreV1().PersistentVolumeClaims(ns), c.Typed.CoreV1().Pods(ns)
	create(t, c.Typed.StorageV1().StorageClasses(), &storagev1.StorageClass{
		ObjectMeta: named(ns), Provisioner: "sim.test/any", VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
	create(t, claims, claim("late", &ns))
	create(t, claims, claim("early", nil))
	until(t, claims, "early", bound)
	late, err := claims.Get(t.Context(), "late", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, corev1.ClaimPending, late.Status.Phase)

	spec := podSpec("nginx", "Always")
	spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "late"}}}}
	create(t, pods, &corev1.Pod{ObjectMeta: named("user"), Spec: spec})
	until(t, claims, "late", bound)
	until(t, pods, "user", func(p *corev1.Pod) bool { return p.Spec.NodeName == testcluster.NodeName && is("Running ready")(p) })
	require.NoError(t, pods.Delete(t.Context(), "user", metav1.DeleteOptions{}))
	testcluster.Eventually(t, "the pod to go", func() bool {
		_, err := pods.Get(t.Context(), "user", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

func TestTokenSecretsAreFilled(t *testing.T) {
	t.Parallel()
	c := env.Get(t)
	secrets := c.Typed.CoreV1().Secrets(c.Namespace(t))
	create(t, secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	})
	until(t, secrets, "token", func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 && len(s.Data["ca.crt"]) > 0 })
}

func TestOwnClusterWithoutControllers(t *testing.T) {
	t.Parallel()
	c := testcluster.New(t, testcluster.WithoutControllers())
	ns := c.Namespace(t)
	create(t, c.Typed.CoreV1().Pods(ns), &corev1.Pod{ObjectMeta: named("p"), Spec: podSpec("nginx", "Always")})
	require.FileExists(t, c.Kubeconfig(t))
	c.Stop()
	_, err := c.Typed.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: named("late")}, metav1.CreateOptions{})
	require.Error(t, err)
}

func TestStartStopsWhenCancelled(t *testing.T) {
	t.Parallel()
	env.Get(t) // so that the programs are installed
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := testcluster.Start(ctx)
	require.ErrorIs(t, err, context.Canceled)
}
