// Operator keeps a fleet of releases deployed, in its own cluster and in others. Each is a Release resource.
//
//	go run ./examples/operator                             # a short tour, on a test cluster that it starts
//	go run ./examples/operator -kubeconfig ~/.kube/config  # installs its CRD in yours, and runs until stopped
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/pkg/errors"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
)

type options struct {
	kubeconfig, namespace, metrics string
	workers                        int
	resync, timeout, lease         time.Duration
}

func main() {
	var o options
	flags := flag.NewFlagSet("operator", flag.ExitOnError) // controller-runtime has a -kubeconfig of its own in the default set
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "use the current context of this `file` in place of a test cluster")
	flags.StringVar(&o.namespace, "namespace", "release-operator", "the namespace of the leader's lease")
	flags.StringVar(&o.metrics, "metrics", "127.0.0.1:8080", "the `address` of the metrics, or 0 for none")
	flags.IntVar(&o.workers, "workers", 16, "how many releases are worked on at once")
	flags.DurationVar(&o.resync, "resync", time.Minute, "how often each release is checked for drift")
	flags.DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long a release may take to become ready")
	flags.DurationVar(&o.lease, "lease", 15*time.Second, "how long the leader's lease and its locks outlive it")
	if _ = flags.Parse(os.Args[1:]); flags.NArg() > 0 {
		flags.Usage()
		os.Exit(2)
	}
	if err := run(ctrl.SetupSignalHandler(), o); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if o.workers < 1 || o.resync <= 0 || o.lease < time.Second {
		return errors.New("-workers and -resync must be positive, and -lease at least 1s")
	}
	if o.kubeconfig == "" {
		ctrl.SetLogger(logr.Discard())
		return tour(ctx, o)
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	cfg, err := clientcmd.BuildConfigFromFlags("", o.kubeconfig) // in a pod, use rest.InClusterConfig
	if err != nil {
		return errors.Wrap(err, "reading the kubeconfig")
	}
	mgr, err := newManager(ctx, cfg, o)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
