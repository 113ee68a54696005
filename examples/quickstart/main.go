// Quickstart installs an embedded application, upgrades it, shows a bad upgrade failing with its cause, rolls
// back and prints the history.
//
//	go run ./examples/quickstart                             # on a test cluster that it starts
//	go run ./examples/quickstart -kubeconfig ~/.kube/config  # on yours, in a new namespace that it deletes
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/pkg/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/testcluster"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "use the current context of this `file` in place of a test cluster")
	if flag.Parse(); flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first signal leads to the clean-up, and a second one kills
	if err := run(ctx, os.Stdout, *kubeconfig); err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, kubeconfig string) error {
	if kubeconfig != "" {
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
		file, err := rules.Load()
		if err != nil {
			return errors.Wrap(err, "reading the kubeconfig")
		}
		cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
		if err != nil {
			return errors.Wrap(err, kubeconfig)
		}
		say(out, "Using the cluster at %s.", cfg.Host)
		return tour(ctx, out, cfg)
	}
	say(out, "Starting a test cluster: a real API server and controller manager, whose pods are simulated.")
	say(out, "The first run fetches the control plane into your cache folder, which can take a few minutes.")
	cluster, err := testcluster.Start(ctx)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	return tour(ctx, out, cluster.Config())
}

func say(out io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(out, format+"\n", args...) }
