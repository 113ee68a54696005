package main

import (
	"context"
	_ "embed"
	"errors"
	"log"
	"sync"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/install/operator"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

//go:embed product.yaml
var product []byte

// protocol describes the product's operator. For Kyma's there is operator.Kyma.
func protocol(namespace string) operator.Protocol {
	return operator.Protocol{
		Resource: kube.Ref{Group: "tour.example.com", Kind: "Suite", Namespace: namespace, Name: "suite"},
		Trigger:  operator.Trigger{Label: "action", Install: "install", Uninstall: "uninstall", Cleared: true},
		Status: operator.Status{
			State: "status.phase", Description: "status.message", Errors: "status.errors", Component: "part", Log: "text",
			Phases: map[string]operator.Phase{
				"Working": operator.InProgress, "Stuck": operator.Failed, "Running": operator.Installed, "Removed": operator.Uninstalled,
			},
		},
		Config: operator.Config{Suffix: "-config", Global: "global"},
	}
}

func tour(ctx context.Context, out *log.Logger, cfg *rest.Config) (err error) {
	client, err := davit.New(cfg)
	if err != nil {
		return err
	}
	key := release.Key{Namespace: "operator-install-" + rand.String(5), Name: "suite"}
	p := protocol(key.Namespace)
	op := operator.New(client, p)

	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { standIn(ctx, client.Cluster(), key.Namespace) })

	out.Printf("1. Prepare namespace %s. This starts nothing", key.Namespace)
	prepared, err := install.New(client).Install(ctx, key, p.Prepare(manifest.YAML(product)), davit.WithCreateNamespace(true))
	if prepared != nil && prepared.Changed {
		defer func() {
			_, cleanUp := install.New(client).Uninstall(context.WithoutCancel(ctx), key, davit.WithAllowDataLoss(true), davit.WithWait(false))
			err = errors.Join(err, cleanUp)
		}()
	}
	if err != nil {
		return err
	}

	out.Print("2. Start, and supply what the operator misses")
	if err := op.Start(ctx); err != nil {
		return err
	}
	for state, err := range op.Watch(ctx) {
		if err != nil {
			return err
		}
		show(out, state)
		if state.Phase == operator.Failed {
			size := p.Overrides(operator.Override{Component: "db", Key: "size", Value: "10Gi"})
			if _, err := upgrade.New(client).Upgrade(ctx, key, p.Prepare(manifest.Stages(manifest.YAML(product), size))); err != nil {
				return err
			}
		}
	}

	out.Print("3. Have the operator uninstall the product")
	if err := op.Uninstall(ctx); err != nil {
		return err
	}
	for state, err := range op.Watch(ctx) {
		if err != nil {
			return err
		}
		show(out, state)
	}
	return nil
}

func show(out *log.Logger, state operator.State) {
	out.Printf("   %s", state)
	for _, e := range state.Errors {
		out.Printf("      %s: %s", e.Component, e.Log)
	}
}
