package install_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func Example() {
	ctx := context.Background()
	cluster, err := testcluster.Start(ctx, testcluster.WithoutControllers()) // in place of a kubeconfig
	if err != nil {
		log.Panic(err)
	}
	defer cluster.Stop()
	client, err := davit.New(cluster.Config())
	if err != nil {
		log.Panic(err)
	}

	installer := install.New(client, davit.WithCreateNamespace(true))
	web := release.Key{Namespace: "shop", Name: "web"}
	src := manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: site}}`))
	show := func(res *release.Result, err error) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("%s (changed: %t)\n", res.Plan, res.Changed)
	}
	show(installer.Install(ctx, web, src))
	show(installer.Install(ctx, web, src))
	show(installer.Uninstall(ctx, web)) // the namespace is kept
	// Output:
	// 2 create (changed: true)
	// 1 unchanged (changed: false)
	// 1 delete, 1 keep (changed: true)
}
