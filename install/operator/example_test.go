package operator_test

import (
	"context"
	"fmt"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func Example() {
	ctx, cluster, kyma := context.Background(), env.Must(), operator.Kyma()
	// A stand-in for Kyma's operator, and for the manifests that it ships with.
	defer (&robot{cluster: cluster, protocol: kyma, namespace: "kyma-installer", secret: "db-installer-config", status: kymaStatus}).start()()
	installer := manifest.Stages(definition(kyma), deployment(kyma.Deployment, "v1", testcluster.ImageReady), resource(kyma, "v1"))

	client, err := davit.New(cluster.Config())
	if err != nil {
		panic(err)
	}
	overrides := kyma.Overrides(operator.Override{Component: "db", Key: "password", Value: "hunter2", Secret: true})
	key := release.Key{Namespace: "kyma-installer", Name: "kyma"}
	if _, err := install.New(client).Install(ctx, key, kyma.Prepare(manifest.Stages(installer, overrides)), davit.WithCreateNamespace(true)); err != nil {
		panic(err)
	}

	op := operator.New(client, kyma)
	if err := op.Start(ctx); err != nil {
		panic(err)
	}
	for state, err := range op.Watch(ctx) {
		if err != nil {
			panic(err)
		}
		if state.Phase == operator.Installed {
			fmt.Println(state)
		}
	}
	// Output: installed: v1
}
