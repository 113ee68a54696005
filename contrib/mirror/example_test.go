package mirror_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/contrib/mirror"
	"github.com/davit/davit/manifest"
)

func ExampleMap() {
	src := manifest.YAML([]byte("{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: 'nginx:1'}]}}"))
	src = mirror.Map(src, map[string]string{"docker.io": "mirror.example.com/hub"})
	bundle, err := manifest.Render(context.Background(), src, manifest.Input{Name: "web"})
	if err != nil {
		panic(err)
	}
	fmt.Println(mirror.Images(bundle))
	// Output: [mirror.example.com/hub/library/nginx:1] []
}
