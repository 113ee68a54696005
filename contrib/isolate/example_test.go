package isolate_test

import (
	"context"
	"errors"
	"fmt"
	"testing/fstest"

	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/manifest"
)

func Example() {
	files := fstest.MapFS{
		"Chart.yaml":       {Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")},
		"templates/a.yaml": {Data: []byte(`{{ repeat 1000000000 "x" }}`)},
	}
	chart := helm.FS(files, ".", helm.WithIsolation(isolate.Limits{Memory: 256 << 20}))
	_, err := manifest.Render(context.Background(), chart, manifest.Input{Name: "web", Namespace: "shop"})
	fmt.Println(errors.Is(err, isolate.ErrLimit))
	// Output: true
}
