package main

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"log"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

//go:embed app
var app embed.FS

// tour is the part to copy.
func tour(ctx context.Context, out *log.Logger, cfg *rest.Config) (err error) {
	client, err := davit.New(cfg)
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "davit-backup-")
	if err != nil {
		return err
	}
	web := release.Key{Namespace: "backup-" + strings.ToLower(rand.Text()[:5]), Name: "web"}
	defer func() {
		_, failure := install.New(client).Uninstall(context.WithoutCancel(ctx), web, davit.WithAllowDataLoss(true, "Namespace"), davit.WithWait(false))
		err = errors.Join(err, failure, os.RemoveAll(folder))
	}()

	out.Printf("1. Install into namespace %s, and upgrade", web.Namespace)
	for _, version := range []string{"app/v1.yaml", "app/v2.yaml"} {
		src := manifest.FS(app, "app/web.yaml", version)
		if _, err := upgrade.New(client).Upgrade(ctx, web, src, upgrade.WithInstall(true), davit.WithCreateNamespace(true)); err != nil {
			return err
		}
	}

	out.Print("2. Save the release outside the cluster")
	secret := make([]byte, 32) // a real program keeps its key apart from its backups, and for as long
	_, _ = rand.Read(secret)   // never fails
	cipher, err := storage.AESGCM(secret)
	if err != nil {
		return err
	}
	nightly := backup.New(client, release.Key{Namespace: "vault", Name: "nightly"}, backup.WithStorage(storage.Encrypted(storage.Dir(folder), cipher)))
	info, err := nightly.Save(ctx, backup.Release(web))
	if err != nil {
		return err
	}
	out.Printf("   %d objects, and the history up to revision %d", info.Objects, info.Releases[0].Revision)

	out.Print("3. Uninstall it, history and all")
	if _, err := install.New(client).Uninstall(ctx, web); err != nil {
		return err
	}

	out.Print("4. Restore it")
	report, err := nightly.Restore(ctx)
	if err != nil {
		return err
	}
	for _, o := range report.Objects {
		out.Printf("   %s %s", o.Outcome, o.Ref)
	}

	out.Print("5. Roll back to a revision from before the backup")
	res, err := rollback.New(client).Rollback(ctx, web, rollback.Previous)
	if err == nil {
		out.Printf("   revision %d has the objects of revision %d", res.Release.Revision, res.Release.RolledBackTo)
	}
	return err
}
