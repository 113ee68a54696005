package volume_test

import (
	"context"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/backup/volume"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func Example() {
	ctx, db := context.Background(), release.Key{Namespace: "example", Name: "db"}
	client, err := davit.New(env.Must().Config())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := install.New(client).Install(ctx, db, manifest.YAML([]byte(claim)), davit.WithCreateNamespace(true)); err != nil {
		log.Fatal(err)
	}

	nightly := backup.New(client, release.Key{Namespace: "vault", Name: "nightly"},
		backup.WithStorage(storage.Memory()), volume.WithData(volume.Stopped))
	// A dry run checks that the claims can be copied and their workloads stopped.
	info, err := nightly.Save(ctx, backup.Release(db), davit.WithDryRun(true))
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range info.Volumes {
		fmt.Println(v.Namespace, v.Claim)
	}
	// Output: example data
}
