// Undo takes a StatefulSet back from a rollout that is stuck, and shows what that means for its release.
//
//	go run ./examples/undo                             # on a test cluster that it starts
//	go run ./examples/undo -kubeconfig ~/.kube/config  # on yours, in a new namespace that it deletes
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
	if flag.Parse(); flag.NArg() > 0 {
		log.Fatal("undo takes no arguments: see -help")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the clean-up
	if err := run(ctx, log.New(os.Stdout, "", 0), *kubeconfig); err != nil {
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
