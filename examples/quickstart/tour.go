package main

import (
	"context"
	"embed"
	stderrors "errors"
	"log"
	"strings"
	"time"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

//go:embed app
var app embed.FS

// tour is the part to copy.
func tour(ctx context.Context, out *log.Logger, cfg *rest.Config) (err error) {
	client, err := davit.New(cfg, davit.WithEvents(func(e release.Event) {
		if e.Type == release.EventObject {
			out.Printf("   %s", e)
		}
	}))
	if err != nil {
		return err
	}
	// A namespace of its own keeps the tour away from everything else on a real cluster.
	web := release.Key{Namespace: "quickstart-" + rand.String(5), Name: "web"}

	out.Printf("\n1. Install version 1 into namespace %s, and wait until it is ready", web.Namespace)
	res, err := install.New(client).Install(ctx, web, manifest.FS(app, "app/v1"), davit.WithCreateNamespace(true))
	if res != nil && res.Changed {
		defer func() { err = stderrors.Join(err, cleanUp(ctx, out, client, web)) }()
	}
	if err != nil {
		return err
	}
	report(out, res)

	out.Printf("\n2. Upgrade to version 2")
	if res, err = upgrade.New(client).Upgrade(ctx, web, manifest.FS(app, "app/v2")); err != nil {
		return err
	}
	report(out, res)

	out.Printf("\n3. Upgrade to a version with a mistake in it")
	_, err = upgrade.New(client).Upgrade(ctx, web, manifest.FS(app, "app/broken"))
	if !errors.Is(err, wait.ErrFailed) { // errors.As with a *wait.Error gives the pod, container and reason as data
		return stderrors.Join(errors.New("the bad upgrade did not fail as it should"), err)
	}
	out.Printf("   It fails at once, and says why:\n   %s", strings.ReplaceAll(err.Error(), "\n", "\n   "))

	out.Printf("\n4. Roll back to the last good revision")
	if res, err = rollback.New(client).Rollback(ctx, web, rollback.Previous); err != nil {
		return err
	}
	report(out, res)

	out.Printf("\n5. The history")
	history, err := client.History(ctx, web)
	for _, rev := range history {
		out.Printf("   %d  %-8s  %-10s  %s", rev.Revision, rev.Operation, rev.Status, strings.Join(rev.Images, ", "))
	}
	return err
}

func report(out *log.Logger, res *release.Result) {
	rev := res.Release
	out.Printf("   revision %d is %s, after %s", rev.Revision, rev.Status, rev.Finished.Sub(rev.Started).Round(10*time.Millisecond))
}

// cleanUp also runs after Ctrl-C, so it does not end with the tour's context.
func cleanUp(ctx context.Context, out *log.Logger, client *davit.Client, key release.Key) error {
	out.Printf("\nUninstall, and delete the namespace")
	_, err := install.New(client).Uninstall(context.WithoutCancel(ctx), key,
		davit.WithAllowDataLoss(true, "Namespace"), davit.WithWait(false), davit.WithTimeout(time.Minute))
	return err
}
