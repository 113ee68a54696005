package kustomize_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/contrib/kustomize"
	"github.com/davit/davit/manifest"
)

func ExamplePath() {
	bundle, err := manifest.Render(context.Background(), kustomize.Path("testdata/overlay"), manifest.Input{})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, obj := range bundle.Objects() {
		fmt.Println(obj.GetKind(), obj.Origin)
	}
	fmt.Println(bundle.Images())
	// Output:
	// ServiceAccount testdata/base/app.yaml
	// ConfigMap testdata/base/kustomization.yaml
	// Secret testdata/base/kustomization.yaml
	// Service testdata/base/app.yaml
	// Deployment testdata/base/app.yaml
	// [shop/web:1.10]
}
