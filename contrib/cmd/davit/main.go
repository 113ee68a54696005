// Davit installs, upgrades, rolls back and backs up Kubernetes applications. See docs/cli.md, or davit --help.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	_ "k8s.io/client-go/plugin/pkg/client/auth" // the kubeconfig's auth providers, as kubectl has them

	"github.com/davit/davit/contrib/cli"
)

func main() {
	// The first signal stops the run, which records its outcome and unlocks. A second one kills.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(cli.ExitCode(cli.New().ExecuteContext(ctx)))
}
