package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/wait"
)

// tour shows the operator at work on a test cluster. A copy of the operator does not need this file.
func tour(ctx context.Context, o options) error {
	fmt.Println("Starting a test cluster: a real API server and controller manager, whose pods are simulated.")
	cluster, err := testcluster.Start(ctx)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	o.resync, o.metrics = time.Second, "0"
	mgr, err := newManager(ctx, cluster.Config(), o)
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, o.timeout)
	defer stop()
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return mgr.Start(ctx) })
	both.Go(func() error {
		defer stop()
		return show(ctx, cluster, mgr.GetClient())
	})
	return both.Wait()
}

func webManifests(name, image string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata: {name: %[1]s}
data: {greeting: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: web, image: %[2]q}]}
`, name, image)
}

func show(ctx context.Context, cluster *testcluster.Cluster, c client.Client) error {
	connection, err := kube.New(cluster.Config())
	if err != nil {
		return err
	}
	waiter := wait.New(connection)
	web := &Release{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}, Spec: ReleaseSpec{Manifests: webManifests("web", "nginx:1.28-alpine")}}
	resource := wait.Ref(kube.Ref{Group: "fleet.example.com", Kind: "Release", Namespace: "default", Name: "web"})
	deployment := wait.Ref(kube.Ref{Group: "apps", Kind: "Deployment", Namespace: "default", Name: "web"})
	for _, step := range []struct {
		do    func() error
		await func(context.Context, ...wait.Target) error
		done  string
	}{
		{func() error { return c.Create(ctx, web) }, waiter.Ready, "Created the Release web: the operator has deployed it."},
		{func() error {
			return cluster.Typed.AppsV1().Deployments("default").Delete(ctx, "web", metav1.DeleteOptions{})
		}, waiter.Ready, "Deleted its Deployment: the operator has put it back."},
		{func() error { return c.Delete(ctx, web) }, waiter.Gone, "Deleted the Release: the operator has uninstalled it."},
	} {
		if err := step.do(); err != nil {
			return err
		}
		if err := step.await(ctx, resource, deployment); err != nil {
			return err
		}
		fmt.Println(step.done)
	}
	return nil
}
