package cosign_test

import (
	"context"
	"fmt"

	"github.com/davit/davit/contrib/cosign"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

// A source that cannot have the signature is refused.
func ExamplePolicy() {
	src := timoni.Module(".", timoni.WithCosign(cosign.Policy{Key: "cosign.pub"}))
	_, err := manifest.Render(context.Background(), src, manifest.Input{Name: "web"})
	fmt.Println(err)
	// Output: module .: cosign verifies only what is pulled from an OCI registry
}
