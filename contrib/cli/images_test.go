package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/testcluster"
)

func TestImages(t *testing.T) {
	t.Parallel()
	u := offline(t)
	app := u.app(deployment("a", "nginx:1"), deployment("b", "nginx:1"),
		"{apiVersion: v1, kind: Pod, metadata: {name: h, annotations: {davit.dev/hook: pre-install}}, spec: {containers: [{name: c, image: r.test/hook}]}}",
		"{apiVersion: example.com/v1, kind: Database, metadata: {name: db}, spec: {image: r.test/db}}")
	assert.Equal(t, "nginx:1\nr.test/db\nr.test/hook\n", u.ok("images", "web", app).stdout)
	out := u.ok("images", "web", app, "--image-map", "docker.io=m.test/hub", "--image-map", "r.test=m.test", "-o", "json")
	assert.Equal(t, []string{"m.test/hook", "m.test/hub/library/nginx:1", "r.test/db"}, decode[[]string](t, out))
	assert.Contains(t, out.stderr, "Database/db spec.image: the image r.test/db is not rewritten")
	assert.Empty(t, u.ok("images", "web", chart, "--set", "greeting=hi").stdout)
	u.fails("want FROM=TO", "images", "web", app, "--image-map", "docker.io")
}

func TestImageMapReachesTheCluster(t *testing.T) {
	t.Parallel()
	u := online(t)
	app := u.app(deployment("web", "ready"))
	u = u.with("--image-map", "docker.io/library=sim.test")
	u.ok("install", "web", app)
	live, err := u.cluster.Typed.AppsV1().Deployments(u.namespace).Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, testcluster.ImageReady, live.Spec.Template.Spec.Containers[0].Image)
	u.ok("plan", "web", app, "--exit-code")
}
