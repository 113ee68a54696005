package testcluster

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const kubeletWorkers = 8

// kubelet stands in for the kubelet, the scheduler and a volume provisioner.
type kubelet struct {
	client                kubernetes.Interface
	queue                 workqueue.TypedRateLimitingInterface[task]
	pods, claims, volumes cache.Store
	aliases               aliases
	stop                  func()
}

// task names an object to bring up to date.
type task struct{ resource, key string }

func startKubelet(ctx context.Context, client kubernetes.Interface) (*kubelet, error) {
	// The node refuses no pod. Its size is for those who look.
	size := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("10k"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: NodeName, Labels: map[string]string{
			corev1.LabelHostname: NodeName, corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH,
		}},
		Status: corev1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	if _, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return nil, errors.Wrap(err, "creating the node")
	}
	k := &kubelet{client: client, queue: workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[task](5*time.Millisecond, time.Second))}

	// The zero logger discards what informers would print.
	running, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.Logger{}))
	var wg sync.WaitGroup
	follow := func(resource string, example kruntime.Object) cache.Store {
		add := func(obj any) {
			if key, err := cache.MetaNamespaceKeyFunc(obj); err == nil {
				k.queue.Add(task{resource, key})
			}
		}
		store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), resource, "", func(*metav1.ListOptions) {}),
			ObjectType:    example,
			Handler:       cache.ResourceEventHandlerFuncs{AddFunc: add, UpdateFunc: func(_, obj any) { add(obj) }},
		})
		wg.Go(func() { informer.RunWithContext(running) })
		return store
	}
	k.pods = follow("pods", &corev1.Pod{})
	k.claims = follow("persistentvolumeclaims", &corev1.PersistentVolumeClaim{})
	k.volumes = follow("persistentvolumes", &corev1.PersistentVolume{})
	for range kubeletWorkers {
		wg.Go(func() { k.work(running) })
	}
	k.stop = func() {
		cancel()
		k.queue.ShutDown()
		wg.Wait()
	}
	return k, nil
}

func (k *kubelet) work(ctx context.Context) {
	for {
		t, stopped := k.queue.Get()
		if stopped {
			return
		}
		if ignoreNotFound(k.sync(ctx, t)) != nil {
			k.queue.AddRateLimited(t)
		} else {
			k.queue.Forget(t)
		}
		k.queue.Done(t)
	}
}

func (k *kubelet) sync(ctx context.Context, t task) error {
	store := map[string]cache.Store{"pods": k.pods, "persistentvolumeclaims": k.claims, "persistentvolumes": k.volumes}[t.resource]
	obj, _, err := store.GetByKey(t.key)
	switch obj := obj.(type) {
	case *corev1.Pod:
		return k.syncPod(ctx, obj, func(d time.Duration) { k.queue.AddAfter(t, d) })
	case *corev1.PersistentVolumeClaim:
		return k.provision(ctx, obj, false)
	case *corev1.PersistentVolume:
		return k.reclaim(ctx, obj)
	}
	return err
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
