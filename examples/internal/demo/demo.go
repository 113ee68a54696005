// Package demo gives an example its cluster: a test cluster, or with -kubeconfig the user's own.
package demo

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/pkg/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/testcluster"
)

// Tour is the body of an example.
type Tour func(ctx context.Context, out *log.Logger, cfg *rest.Config) error

// Main is an example's main function.
func Main(tour Tour) {
	// controller-runtime, which the test cluster rests on, has put a -kubeconfig of its own in the global set.
	flags := flag.NewFlagSet(filepath.Base(os.Args[0]), flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "use the current context of this `file` in place of a test cluster")
	if flags.Parse(os.Args[1:]) != nil || flags.NArg() > 0 {
		flags.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first signal leads to the clean-up, and a second one kills
	if err := Run(ctx, log.New(os.Stdout, "", 0), *kubeconfig, tour); err != nil {
		log.New(os.Stderr, "", 0).Fatal(err)
	}
}

// Run takes the tour on the kubeconfig's cluster, or on a test cluster if that is empty.
func Run(ctx context.Context, out *log.Logger, kubeconfig string, tour Tour) error {
	if kubeconfig != "" {
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
		file, err := rules.Load()
		if err != nil {
			return errors.Wrap(err, "reading the kubeconfig")
		}
		// Unlike BuildConfigFromFlags, this never falls back on the cluster that the process runs in.
		cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
		if err != nil {
			return errors.Wrap(err, kubeconfig)
		}
		out.Printf("Using the cluster at %s.", cfg.Host)
		return tour(ctx, out, cfg)
	}
	out.Print("Starting a test cluster: a real API server and controller manager, whose pods are simulated.")
	out.Print("The first run fetches the control plane into your cache folder, which can take a few minutes.")
	cluster, err := testcluster.Start(ctx)
	if err != nil {
		return err
	}
	defer cluster.Stop()
	return tour(ctx, out, cluster.Config())
}
