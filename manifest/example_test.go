package manifest_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/manifest"
)

func Example() {
	src := manifest.YAML([]byte(`
apiVersion: v1
kind: Service
metadata:
  name: web
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  annotations:
    davit.dev/stage: "-1"
`))
	src = manifest.Transform(src, manifest.Where(manifest.Match{Kind: "Service"}, manifest.Labels(map[string]string{"tier": "front"})))

	bundle, err := manifest.Render(context.Background(), src, manifest.Input{Name: "web", Namespace: "shop"})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, obj := range bundle.Objects() {
		fmt.Println(obj.Origin, obj.GetName(), obj.GetLabels())
	}
	// Output:
	// <input>:7 settings map[]
	// <input>:2 web map[tier:front]
}

func ExampleParse() {
	_, _, err := manifest.Parse("shop.yaml", []byte(`apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  country: no
`))
	fmt.Println(err)
	// Output: shop.yaml:6: ConfigMap/settings: data.country is read as a boolean, but must be a string: put the value in quotes
}

func ExampleResolveValues() {
	defaults := manifest.Values{"replicas": 1, "limits": manifest.Values{"cpu": "1", "memory": "1Gi"}}
	user := manifest.Values{"replicas": 3, "limits": manifest.Values{"cpu": nil}}
	fmt.Println(manifest.ResolveValues(defaults, user))
	// Output: map[limits:map[memory:1Gi] replicas:3]
}
