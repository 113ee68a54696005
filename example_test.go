package davit_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
)

func Example() {
	ctx := context.Background()
	cluster, err := testcluster.Start(ctx, testcluster.WithoutControllers()) // in place of a kubeconfig
	check(err)
	defer cluster.Stop()

	client, err := davit.New(cluster.Config())
	check(err)
	web := release.Key{Namespace: "shop", Name: "web"}
	v1 := manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {colour: blue}}`))
	v2 := manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {colour: green}}`))

	_, err = install.New(client).Install(ctx, web, v1, davit.WithCreateNamespace(true))
	check(err)
	_, err = upgrade.New(client).Upgrade(ctx, web, v2, davit.WithAtomic(true))
	check(err)
	_, err = rollback.New(client).Rollback(ctx, web, rollback.Previous)
	check(err)

	history, err := client.History(ctx, web)
	check(err)
	for _, revision := range history {
		fmt.Println(revision.Revision, revision.Operation, revision.Status)
	}
	// Output:
	// 1 install superseded
	// 2 upgrade superseded
	// 3 rollback deployed
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
