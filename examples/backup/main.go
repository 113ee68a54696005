// Backup saves a release to an encrypted folder, uninstalls it, restores it, and rolls it back.
//
//	go run ./examples/backup                             # on a test cluster that it starts
//	go run ./examples/backup -kubeconfig ~/.kube/config  # on yours, from which it removes all that it made
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/testcluster"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "use the current context of this `file` in place of a test cluster")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, log.New(os.Stdout, "", 0), *kubeconfig)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out *log.Logger, kubeconfig string) error {
	if kubeconfig == "" {
		out.Print("Starting a test cluster: a real API server and controller manager, whose pods are simulated.")
		cluster, err := testcluster.Start(ctx)
		if err != nil {
			return err
		}
		defer cluster.Stop()
		return tour(ctx, out, cluster.Config())
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	return tour(ctx, out, cfg)
}
