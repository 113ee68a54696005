package wait_test

import (
	"context"
	"fmt"
	"time"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

func Example() {
	cluster, err := kube.New(env.Must().Config())
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	pod, err := cluster.Typed().CoreV1().Pods("default").Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "migrate-"},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers:    []corev1.Container{{Name: "migrate", Image: testcluster.ImageFail}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		panic(err)
	}

	err = wait.New(cluster).Ready(ctx, wait.Ref(kube.Ref{Kind: "Pod", Namespace: "default", Name: pod.Name}))
	var unready *wait.Error
	if errors.As(err, &unready) {
		status := unready.Statuses[0]
		fmt.Println(status.State, status.Causes[0].Container, status.Causes[0].Message, status.Causes[0].Log)
	}
	// Output: failed migrate exit code 1 [starting migrate fatal: simulated crash]
}
