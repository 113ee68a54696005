package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

//go:embed product
var files embed.FS

const oldGroup, newGroup = "old.migrate.example.com", "new.migrate.example.com"

// version is the product: a CRD, and a Deployment that stands in for its controller.
func version(name string) manifest.Source {
	return manifest.Stages(manifest.FS(files, "product/"+name+".yaml"), manifest.Objects(deployment("controller")))
}

// migrate is the part to copy. After an error or a crash, it is simply called again.
func migrate(ctx context.Context, out *log.Logger, client *davit.Client, product release.Key, saved *backup.Backup) error {
	controller := []manifest.Match{{Kind: "Deployment", Name: "controller"}}
	res, err := upgrade.New(client).Migrate(ctx, product, version("new"), upgrade.Migration{
		Backup:        saved,
		Kinds:         []schema.GroupKind{{Group: oldGroup, Kind: "Stack"}},
		OldController: controller,
		NewController: controller,
		Transform: func(stack *manifest.Object) error {
			size, _, err := unstructured.NestedInt64(stack.Object, "spec", "size")
			stack.SetAPIVersion(newGroup + "/v1")
			stack.Object["spec"] = map[string]any{"replicas": size}
			return err
		},
		AbortOnInvalid: true,
	}, davit.WithEvents(func(e release.Event) {
		if e.Operation == "migrate" && e.Type == release.EventApplied {
			out.Printf("   %s", e.Message)
		}
	}))
	if err == nil {
		out.Printf("   %d Stacks moved, %d Deployments relinked", len(res.Objects), res.Relinked)
	}
	return err
}

func tour(ctx context.Context, out *log.Logger, cfg *rest.Config) (err error) {
	client, err := davit.New(cfg)
	if err != nil {
		return err
	}
	product := release.Key{Namespace: "migrate-" + rand.String(5), Name: "product"}
	saved := backup.New(client, release.Key{Namespace: product.Namespace, Name: "migration"})
	defer func() {
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, saved.Delete(ctx))
		_, failure := install.New(client).Uninstall(ctx, product, davit.WithAllowDataLoss(true), davit.WithWait(false))
		err = errors.Join(err, failure)
	}()

	out.Printf("1. Install the old version into namespace %s, and make three Stacks", product.Namespace)
	if _, err := install.New(client).Install(ctx, product, version("old"), davit.WithCreateNamespace(true)); err != nil {
		return err
	}
	for i := range 3 {
		if err := addStack(ctx, client, product.Namespace, fmt.Sprint("shop-", i)); err != nil {
			return err
		}
	}

	out.Print("2. Migrate")
	if err := migrate(ctx, out, client, product, saved); err != nil {
		return err
	}

	out.Print("3. The users' Deployments are the same ones, with new owners")
	all, err := client.Cluster().Typed().AppsV1().Deployments(product.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range all.Items {
		if owner := metav1.GetControllerOf(&d); owner != nil {
			out.Printf("   %s, generation %d, owned by a Stack of %s", d.Name, d.Generation, owner.APIVersion)
		}
	}
	return nil
}

// addStack plays both a user, who makes a Stack, and the old controller, which makes its Deployment.
func addStack(ctx context.Context, client *davit.Client, namespace, name string) error {
	stacks := client.Cluster().Dynamic().Resource(schema.GroupVersionResource{Group: oldGroup, Version: "v1", Resource: "stacks"})
	stack, err := stacks.Namespace(namespace).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": oldGroup + "/v1", "kind": "Stack", "metadata": map[string]any{"name": name}, "spec": map[string]any{"size": int64(1)},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	workload := deployment(name)
	workload.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(stack, stack.GroupVersionKind())}
	_, err = client.Cluster().Typed().AppsV1().Deployments(namespace).Create(ctx, workload, metav1.CreateOptions{})
	return err
}

func deployment(name string) *appsv1.Deployment {
	labels := map[string]string{"app": name}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}
	d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "pause", Image: "registry.k8s.io/pause:3.10"}}
	return d
}
