package timoni_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

// A module is a source like any other: install it, or render it without a cluster, as here.
func ExampleModule() {
	values, err := timoni.ParseValues("production.cue", []byte(`values: replicas: 2 * 3`))
	if err != nil {
		log.Fatal(err)
	}
	bundle, err := manifest.Render(context.Background(), timoni.Module("testdata/shop"),
		manifest.Input{Name: "web", Namespace: "shop", Values: values})
	if err != nil {
		log.Fatal(err)
	}
	for _, stage := range bundle.Stages {
		for _, obj := range stage.Objects {
			fmt.Println(stage.Name, obj.GetKind(), obj.GetName())
		}
	}
	fmt.Println("replicas:", bundle.Values["replicas"])
	// Output:
	// setup ConfigMap web
	// setup Secret web
	// app Deployment web
	// replicas: 6
}

func ExampleLoadBundle() {
	s, err := timoni.LoadBundle(context.Background(), []string{"testdata/bundle/bundle.cue"}, timoni.WithVariables([]string{"REPLICAS=3"}))
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range s.Releases {
		fmt.Println(r.Namespace, r.Name, r.Needs, r.Values)
	}
	// Output:
	// shop web [] map[replicas:3]
	// shop admin [shop/web] map[]
}
