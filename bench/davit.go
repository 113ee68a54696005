package main

import (
	"context"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

// runDavit uses davit's defaults (lock, history, drift check, preflight), with waiting off.
func runDavit(ctx context.Context, c call) error {
	src := manifest.YAML(c.yaml)
	if c.Step == stepParse {
		_, err := manifest.Render(ctx, src, manifest.Input{})
		return err
	}
	client, err := davit.New(c.config, davit.WithWait(false), davit.WithTimeout(patience))
	if err != nil {
		return err
	}
	key := release.Key{Namespace: c.Namespace, Name: releaseName}
	switch c.Step {
	case stepInstall:
		_, err = install.New(client).Install(ctx, key, src)
	case stepRollback:
		_, err = rollback.New(client).Rollback(ctx, key, rollback.Previous)
	case stepUninstall:
		_, err = install.New(client).Uninstall(ctx, key)
	case stepReady:
		err = davitWait(ctx, client.Cluster(), src)
	default:
		_, err = upgrade.New(client).Upgrade(ctx, key, src)
	}
	return err
}

func davitWait(ctx context.Context, cluster *kube.Cluster, src manifest.Source) error {
	bundle, err := manifest.Render(ctx, src, manifest.Input{})
	if err != nil {
		return err
	}
	var objs []*object
	for _, o := range bundle.Objects() {
		objs = append(objs, o.Unstructured)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return wait.New(cluster).Ready(ctx, wait.Objects(objs...))
}
