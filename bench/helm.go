package main

import (
	"bytes"
	"context"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/kube"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// helmBurst is the default of Helm's --burst-limit.
const helmBurst = 100

// runHelm uses Helm's SDK with its defaults. They include a discovery cache on disk, which the warm-up fills.
func runHelm(ctx context.Context, c call) error {
	cfg, err := helmConfiguration(c)
	if err != nil {
		return err
	}
	switch c.Step {
	case stepInstall:
		a := action.NewInstall(cfg)
		a.ReleaseName, a.Namespace, a.WaitStrategy, a.Timeout = releaseName, c.Namespace, kube.HookOnlyStrategy, patience
		_, err = a.RunWithContext(ctx, helmChart(c), nil)
	case stepRollback:
		a := action.NewRollback(cfg)
		a.WaitStrategy, a.Timeout = kube.HookOnlyStrategy, patience
		err = a.Run(releaseName)
	case stepUninstall:
		a := action.NewUninstall(cfg)
		a.WaitStrategy, a.Timeout, a.DeletionPropagation = kube.HookOnlyStrategy, patience, "background"
		_, err = a.Run(releaseName)
	case stepReady:
		err = helmWait(cfg.KubeClient, c.yaml)
	default:
		a := action.NewUpgrade(cfg)
		a.Namespace, a.WaitStrategy, a.Timeout = c.Namespace, kube.HookOnlyStrategy, patience
		_, err = a.RunWithContext(ctx, releaseName, helmChart(c), nil)
	}
	return err
}

func helmConfiguration(c call) (*action.Configuration, error) {
	kube.ManagedFieldsManager = "helm"
	// Persistent flags read the kubeconfig and discovery once. Those of Helm's package cli would for every object.
	flags := genericclioptions.NewConfigFlags(true)
	flags.KubeConfig, flags.Namespace, flags.CacheDir = &c.Kubeconfig, &c.Namespace, &c.CacheDir
	flags.WrapConfigFn = func(cfg *rest.Config) *rest.Config {
		cfg.Burst = helmBurst
		cfg.Wrap(c.config.WrapTransport)
		return cfg
	}
	cfg := action.NewConfiguration()
	return cfg, cfg.Init(flags, c.Namespace, "secret")
}

// helmChart has the YAML in a plain file, since real manifests hold braces that are not meant for Helm.
func helmChart(c call) *chart.Chart {
	ch := &chart.Chart{
		Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: releaseName, Version: "1.0.0"},
		Templates: []*common.File{{Name: "templates/all.yaml", Data: []byte(`{{ .Files.Get "all.yaml" }}`)}},
		Files:     []*common.File{{Name: "all.yaml", Data: c.yaml}},
	}
	if len(c.crds) > 0 {
		ch.Files = append(ch.Files, &common.File{Name: "crds/all.yaml", Data: c.crds})
	}
	return ch
}

func helmWait(client kube.Interface, yaml []byte) error {
	resources, err := client.Build(bytes.NewReader(yaml), false)
	if err != nil {
		return err
	}
	waiter, err := client.GetWaiter(kube.StatusWatcherStrategy)
	if err != nil {
		return err
	}
	return waiter.Wait(resources, patience)
}
