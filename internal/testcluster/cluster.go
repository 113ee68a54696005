// Package testcluster runs a Kubernetes cluster on loopback for tests: the real etcd, API server and controller
// manager, and a simulated kubelet that runs nothing and sets each pod's status by its image's name.
// Package davittest is its public form. This one adds what only davit's own tests need: clusters of their own, and restarts.
//
// It works on Linux (amd64 and arm64), where it installs its own programs; see [programs.ControlPlane]. On macOS it
// needs micromamba or KUBEBUILDER_ASSETS. On Windows use WSL.
//
// No pod, node or endpoint has an address, so the API server never dials one: webhooks and API services behind a
// Service fail at once. Admission is the default set, so a pod needs its ServiceAccount.
package testcluster

import (
	"context"
	"sync"
	"time"

	"github.com/pkg/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/testcluster/programs"
)

// Cluster is a running test cluster.
type Cluster struct {
	// Typed and Dynamic act as the administrator, without a rate limit.
	Typed   kubernetes.Interface
	Dynamic dynamic.Interface

	options options
	plane   *controlPlane
	kubelet *kubelet // nil without controllers
	stop    sync.Once
}

// Option changes how a cluster is started.
type Option func(*options)

type options struct {
	bare        bool
	stopTimeout time.Duration
}

// WithoutControllers starts only etcd and the API server: no controller manager and no kubelet.
func WithoutControllers() Option { return func(o *options) { o.bare = true } }

// Start starts a cluster. The context bounds the start only; the cluster runs until Stop or the end of the process.
func Start(ctx context.Context, opts ...Option) (*Cluster, error) {
	c := &Cluster{}
	for _, o := range opts {
		o(&c.options)
	}
	paths, err := programs.Find(ctx, programs.ControlPlane())
	if err != nil {
		return nil, err
	}
	// Another process can take a port between its choice and its use.
	for range 3 {
		if c.plane, err = startControlPlane(ctx, paths, c.options); err == nil || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return nil, errors.Wrap(err, "starting the test cluster")
	}
	if err := c.connect(ctx); err != nil {
		err = c.plane.explain(err)
		c.Stop()
		return nil, errors.Wrap(err, "starting the test cluster")
	}
	return c, nil
}

func (c *Cluster) connect(ctx context.Context) (err error) {
	cfg := c.Config()
	cfg.WarningHandler = rest.NoWarnings{}
	if c.Typed, err = kubernetes.NewForConfig(cfg); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(cfg); err != nil {
		return err
	}
	if err := c.awaitNamespace(ctx, "default"); err != nil || c.options.bare {
		return err
	}
	c.kubelet, err = startKubelet(ctx, c.Typed)
	return err
}

// Config returns a new configuration for the administrator. Its transport answers requests for pod logs.
func (c *Cluster) Config() *rest.Config { return c.withLogs(c.plane.admin.Config()) }

// Stop kills the cluster's processes and removes its files. It may be repeated.
func (c *Cluster) Stop() {
	c.stop.Do(func() {
		if c.kubelet != nil {
			c.kubelet.stop()
		}
		c.plane.stop()
	})
}
