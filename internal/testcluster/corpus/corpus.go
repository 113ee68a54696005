// Package corpus runs tests on real applications, each in two versions, from the folder named by DAVIT_CORPUS.
package corpus

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/testcluster"
)

// App is one application.
type App struct {
	Name string
	// Namespace is the release's. Older and Newer are folders of manifests.
	Namespace, Older, Newer string

	// needs are the namespaces that its manifests use but do not hold.
	needs []string
	// clashes marks applications that share objects, and so cannot be installed together.
	clashes bool
}

// Dir returns the corpus folder, or skips the test.
func Dir(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("DAVIT_CORPUS")
	if dir == "" {
		t.Skip("DAVIT_CORPUS does not name a folder of real applications")
	}
	return dir
}

// Apps returns the applications, or skips the test.
func Apps(t testing.TB) []App {
	t.Helper()
	apps := []App{
		{Name: "kube-prometheus", Namespace: "monitoring", Older: "v0.11.0", Newer: "v0.16.0", clashes: true},
		{Name: "argo-cd", Namespace: "argocd", Older: "v2.10.0", Newer: "v3.3.14", needs: []string{"argocd"}},
		{Name: "ingress-nginx", Namespace: "ingress-nginx", Older: "v1.9.4", Newer: "v1.13.9"},
		{Name: "metallb", Namespace: "metallb-system", Older: "v0.13.12", Newer: "v0.15.3"},
		{Name: "online-boutique", Namespace: "boutique", Older: "v0.9.0", Newer: "v0.10.6", needs: []string{"boutique"}},
		{Name: "prometheus-adapter", Namespace: "custom-metrics", Older: "v0.10.0", Newer: "v0.12.0", needs: []string{"custom-metrics", "monitoring"}, clashes: true},
	}
	for i, app := range apps {
		root := filepath.Join(Dir(t), "apps", app.Name)
		apps[i].Older, apps[i].Newer = filepath.Join(root, app.Older), filepath.Join(root, app.Newer)
	}
	return apps
}

// Each runs test for every application on one cluster, in parallel as far as they allow, with the namespaces
// that they need in place. test must uninstall its application.
func Each(t *testing.T, c *testcluster.Cluster, test func(*testing.T, App)) {
	t.Helper()
	run := func(t *testing.T, app App) {
		for _, name := range app.needs {
			_, err := c.Typed.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			require.True(t, err == nil || apierrors.IsAlreadyExists(err), err)
		}
		test(t, app)
	}
	// Not t.Parallel: those that clash have an order, since the first one's manifests hold a namespace that the second needs.
	var all sync.WaitGroup
	var clashing []App
	for _, app := range Apps(t) {
		if app.clashes {
			clashing = append(clashing, app)
			continue
		}
		all.Go(func() { t.Run(app.Name, func(t *testing.T) { run(t, app) }) })
	}
	for _, app := range clashing {
		t.Run(app.Name, func(t *testing.T) { run(t, app) })
	}
	all.Wait()
}
