package backup_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	client, err := davit.New(env.Must().Config())
	must(err)
	web := release.Key{Namespace: "shop", Name: "web"}
	src := manifest.YAML([]byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: red}}"))
	_, err = install.New(client).Install(ctx, web, src, davit.WithCreateNamespace(true))
	must(err)

	nightly := backup.New(client, release.Key{Namespace: "shop", Name: "nightly"})
	_, err = nightly.Save(ctx, backup.Release(web))
	must(err)
	_, err = install.New(client).Uninstall(ctx, web)
	must(err)

	report, err := nightly.Restore(ctx)
	must(err)
	for _, o := range report.Objects {
		fmt.Println(o.Ref, o.Outcome)
	}
	fmt.Println("revision", report.Releases[0].Revision, report.Releases[0].Outcome)
	// Output:
	// Namespace/shop unchanged
	// ConfigMap/shop/settings created
	// revision 1 created
}
