package stack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/stack"
)

func Example() {
	ctx := context.Background()
	client, err := davit.New(env.Must().Config()) // in place of a kubeconfig
	if err != nil {
		log.Panic(err)
	}

	shop := stack.Stack{Releases: []stack.Release{
		{Name: "web", Needs: []string{"db"}, Source: manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}`))},
		{Name: "db", Source: manifest.YAML([]byte(`{apiVersion: v1, kind: Secret, metadata: {name: db}}`))},
	}}
	stacker := stack.New(client, davit.WithCreateNamespace(true), davit.WithAtomic(true))
	res, err := stacker.Apply(ctx, release.Key{Namespace: "shop", Name: "shop"}, shop)
	if err != nil {
		log.Panic(err)
	}
	for _, r := range res.Releases {
		fmt.Println(r.ID, r.Result.Release.Status)
	}
	// Output:
	// shop/db deployed
	// shop/web deployed
}
