package upgrade_test

import (
	"context"
	"log"
	"os"

	"github.com/davit/davit"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func Example() {
	ctx := context.Background()
	client, err := davit.New(env.Must().Config())
	if err != nil {
		log.Panic(err)
	}
	upgrader := upgrade.New(client, upgrade.WithInstall(true))
	web := release.Key{Namespace: "default", Name: "web"}
	v1 := manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {colour: blue}}`))
	v2 := manifest.YAML([]byte(`{apiVersion: v1, kind: ConfigMap, metadata: {name: site}, data: {colour: green}}`))

	if _, err := upgrader.Upgrade(ctx, web, v1); err != nil {
		log.Panic(err)
	}
	show := func(_ context.Context, plan *release.Plan) error { return plan.WriteDiff(os.Stdout) }
	if _, err := upgrader.Upgrade(ctx, web, v2, davit.WithApproval(show)); err != nil {
		log.Panic(err)
	}
	// Output:
	// ~ ConfigMap/default/site: update (its manifest changed)
	//     data.colour
	// -     blue
	// +     green
	//   1 update
}
