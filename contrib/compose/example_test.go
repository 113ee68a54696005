package compose_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/manifest"
)

func ExamplePath() {
	src := compose.Path("testdata/shop", compose.WithEnvironment([]string{"TAG=2.0"}))
	bundle, err := manifest.Render(context.Background(), src, manifest.Input{Name: "shop", Namespace: "demo"})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(len(bundle.Stages), "stages:", bundle.Images())
	fmt.Print(bundle.Notes)
	// Output:
	// 3 stages: [postgres:17 shop/migrate:2.0 shop/web:2.0]
	// To reach web: kubectl port-forward -n demo service/web-published 8080
}
