// Command program uses every verb once. The benchmark builds it to weigh it, and never runs it.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
)

func main() {
	ctx := context.Background()
	restConfig := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	client := must(davit.New(restConfig, davit.WithLogger(slog.Default())))
	web := release.Key{Namespace: "shop", Name: "web"}

	must(install.New(client).Install(ctx, web, manifest.Path("deploy/v1"), davit.WithCreateNamespace(true)))
	res := must(upgrade.New(client, davit.WithAtomic(true)).Upgrade(ctx, web, manifest.Path("deploy/v2")))
	fmt.Println(res.Release.Revision, res.Release.Status)
	must(rollback.New(client).Rollback(ctx, web, rollback.Previous, davit.WithWait(false)))

	nightly := backup.New(client, release.Key{Namespace: "shop", Name: "nightly"})
	must(nightly.Save(ctx, backup.Release(web)))
	must(install.New(client).Uninstall(ctx, web))
	must(nightly.Restore(ctx))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
