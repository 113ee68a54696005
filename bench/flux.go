package main

import (
	"bytes"
	"context"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// runFlux uses ApplyAllStaged at concurrency 4, without a rate limit. It keeps no history, and so does not prune.
func runFlux(ctx context.Context, c call) error {
	objs, err := utils.ReadObjects(bytes.NewReader(c.yaml))
	if err != nil || c.Step == stepParse {
		return err
	}
	log.SetLogger(klog.Background())
	c.config.QPS = -1
	kube, err := client.New(c.config, client.Options{})
	if err != nil {
		return err
	}
	for _, o := range objs {
		if o.GetNamespace() != "" {
			continue
		}
		if namespaced, err := kube.IsObjectNamespaced(o); err == nil && namespaced {
			o.SetNamespace(c.Namespace)
		}
	}
	poller := polling.NewStatusPoller(kube, kube.RESTMapper(), polling.Options{})
	manager := ssa.NewResourceManager(kube, poller, ssa.Owner{Field: "flux", Group: "bench.example.com"})
	manager.SetConcurrency(4)
	manager.SetOwnerLabels(objs, releaseName, c.Namespace)
	switch c.Step {
	case stepUninstall:
		_, err = manager.DeleteAll(ctx, objs, ssa.DefaultDeleteOptions())
	case stepReady:
		opts := ssa.DefaultWaitOptions()
		opts.Timeout = patience
		err = manager.Wait(objs, opts)
	default:
		_, err = manager.ApplyAllStaged(ctx, objs, ssa.DefaultApplyOptions())
	}
	return err
}
