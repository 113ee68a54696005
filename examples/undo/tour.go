package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/upgrade"
	"github.com/davit/davit/wait"
)

func source(image string) manifest.Source {
	annotations := "{}"
	if image != strings.ToLower(image) { // a real kubelet refuses such a name, and this has the simulated one do the same
		annotations = "{sim.test/behave: sim.test/INVALID}"
	}
	return manifest.YAML(fmt.Appendf(nil, `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: %s}
    spec: {containers: [{name: nginx, image: %q}]}
`, annotations, image))
}

func tour(ctx context.Context, out *log.Logger, cfg *rest.Config) (err error) {
	client, err := davit.New(cfg)
	if err != nil {
		return err
	}
	key := release.Key{Namespace: "undo-" + rand.String(5), Name: "web"}
	web := kube.Ref{Group: "apps", Kind: "StatefulSet", Namespace: key.Namespace, Name: "web"}

	out.Printf("1. Install into namespace %s, then upgrade without waiting to an image with a mistake in it", key.Namespace)
	installed, err := install.New(client).Install(ctx, key, source("nginx:1.28-alpine"), davit.WithCreateNamespace(true))
	if installed != nil && installed.Changed {
		defer func() {
			_, cleanUp := install.New(client).Uninstall(context.WithoutCancel(ctx), key, davit.WithAllowDataLoss(true, "Namespace"), davit.WithWait(false))
			err = errors.Join(err, cleanUp)
		}()
	}
	if err != nil {
		return err
	}
	if _, err := upgrade.New(client).Upgrade(ctx, key, source("Nginx:1.29-alpine"), davit.WithWait(false)); err != nil {
		return err
	}
	if err := wait.New(client.Cluster()).Ready(ctx, wait.Ref(web)); !errors.Is(err, wait.ErrFailed) {
		return errors.Join(errors.New("the rollout is not stuck as it should be"), err)
	}
	if err := undo(ctx, out, client, web); err != nil {
		return err
	}

	out.Print("4. The release sees drift, which its next upgrade would take back")
	drift, err := client.Drift(ctx, key)
	if err != nil {
		return err
	}
	for _, change := range drift.Changes {
		for _, d := range change.Diff {
			out.Printf("   %s is %q, and the manifest says %q", d.Path, d.Live, d.Wanted)
		}
	}
	return nil
}

// undo is the part to copy. It works on any workload, whether or not a release owns it.
func undo(ctx context.Context, out *log.Logger, client *davit.Client, web kube.Ref) error {
	rollbacker := rollback.New(client)

	out.Print("2. The StatefulSet's history")
	history, err := rollbacker.WorkloadHistory(ctx, web)
	if err != nil {
		return err
	}
	for _, rev := range history {
		out.Printf("   %d  %s  current: %t", rev.Revision, rev.Template.Spec.Containers[0].Image, rev.Current)
	}

	out.Print("3. Undo, and wait for the rollout")
	result, err := rollbacker.Workload(ctx, web, rollback.Previous)
	if err != nil {
		return err
	}
	for _, warning := range result.Plan.Warnings {
		out.Printf("   warning: %s", warning)
	}
	out.Printf("   back at %s", result.Template.Spec.Containers[0].Image)
	return nil
}
