package rollback_test

import (
	"context"
	"fmt"

	"github.com/davit/davit"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
)

// deployTwice returns a client whose cluster has had versions 1 and 2 of a release with one Deployment.
func deployTwice(ctx context.Context, key release.Key) *davit.Client {
	client, err := davit.New(env.Must().Config())
	if err != nil {
		panic(err)
	}
	for _, version := range []string{"1", "2"} {
		src := manifest.YAML(fmt.Appendf(nil, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: "example.com/%[1]s:%[2]s"}]}
`, key.Name, version))
		if _, err := upgrade.New(client).Upgrade(ctx, key, src, upgrade.WithInstall(true)); err != nil {
			panic(err)
		}
	}
	return client
}

func ExampleRollbacker_Rollback() {
	ctx := context.Background()
	shop := release.Key{Namespace: "default", Name: "shop"}
	client := deployTwice(ctx, shop)

	result, err := rollback.New(client).Rollback(ctx, shop, rollback.Previous)
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Release.Revision, result.Release.Status, result.Release.Images)
	// Output: 3 deployed [example.com/shop:1]
}

func ExampleRollbacker_Workload() {
	ctx := context.Background()
	client := deployTwice(ctx, release.Key{Namespace: "default", Name: "web"})

	web := kube.Ref{Kind: "Deployment", Namespace: "default", Name: "web"}
	result, err := rollback.New(client).Workload(ctx, web, rollback.Previous)
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Revision, result.Template.Spec.Containers[0].Image)
	fmt.Println("drift from", result.Release)
	// Output:
	// 1 example.com/web:1
	// drift from default/web
}

func ExampleRollbacker_WorkloadHistory() {
	ctx := context.Background()
	client := deployTwice(ctx, release.Key{Namespace: "default", Name: "api"})

	history, err := rollback.New(client).WorkloadHistory(ctx, kube.Ref{Kind: "Deployment", Namespace: "default", Name: "api"})
	if err != nil {
		panic(err)
	}
	for _, rev := range history {
		fmt.Println(rev.Revision, rev.Template.Spec.Containers[0].Image, rev.Current)
	}
	// Output:
	// 1 example.com/api:1 false
	// 2 example.com/api:2 true
}
