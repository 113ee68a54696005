package helm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/manifest"
)

// A chart is a source like any other: install it, or render it without a cluster, as here.
func ExampleChart() {
	values, err := helm.Set(nil, "tags.fast=true,db.enabled=false")
	if err != nil {
		log.Fatal(err)
	}
	bundle, err := manifest.Render(context.Background(), helm.Chart("testdata/shop"),
		manifest.Input{Name: "web", Namespace: "shop", ServerVersion: "v1.34.0", Values: values})
	if err != nil {
		log.Fatal(err)
	}
	for _, obj := range bundle.Objects() {
		fmt.Println(obj.GetKind(), obj.GetName())
	}
	fmt.Print(bundle.Notes)
	// Output:
	// CustomResourceDefinition baskets.shop.example.com
	// Secret web-web
	// ConfigMap web-web
	// Service web-cache
	// Deployment web-web
	// Shop web is open.
}
