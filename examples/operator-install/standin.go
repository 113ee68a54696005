package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/davit/davit/kube"
)

// standIn plays the product's operator until ctx ends, one step a turn. It installs nothing, and fails for as
// long as its component has no size.
func standIn(ctx context.Context, cluster *kube.Cluster, namespace string) {
	suites := cluster.Dynamic().Resource(schema.GroupVersionResource{Group: "tour.example.com", Version: "v1", Resource: "suites"}).Namespace(namespace)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		suite, err := suites.Get(ctx, "suite", metav1.GetOptions{})
		if err != nil || suite.GetLabels()["action"] == "" {
			return
		}
		action := suite.GetLabels()["action"]
		status, _ := suite.Object["status"].(map[string]any)
		config, err := cluster.Typed().CoreV1().ConfigMaps(namespace).Get(ctx, "db-config", metav1.GetOptions{})
		var patch string
		switch {
		case status["phase"] != "Working" && status["phase"] != "Stuck":
			patch = fmt.Sprintf(`{"status":{"phase":"Working","message":"%sing db"}}`, action)
		case action == "uninstall":
			patch = `{"metadata":{"labels":{"action":null}},"status":{"phase":"Removed","message":"db is gone"}}`
		case err != nil || config.Data["size"] == "":
			patch = `{"status":{"phase":"Stuck","errors":[{"part":"db","text":"the override size is missing"}]}}`
		default:
			patch = `{"metadata":{"labels":{"action":null}},"status":{"phase":"Running","message":"db is up","errors":null}}`
		}
		_, _ = suites.Patch(ctx, "suite", types.MergePatchType, []byte(patch), metav1.PatchOptions{}) // the next turn tries again
	}, 300*time.Millisecond)
}
