package timoni_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/davittest"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/upgrade"
)

func TestActionsOnACluster(t *testing.T) {
	t.Parallel()
	c, ctx, src := davittest.New(t), t.Context(), timoni.Module(shop)
	client, key := c.Client, c.Key("web")
	c.SetImage("shop.test/stuck", davittest.Hangs)

	_, err := install.New(client).Install(ctx, key, src, davit.WithValues(manifest.Values{"image": "shop.test/stuck"}))
	require.NoError(t, err, "the Deployment is never ready, and is not waited for")

	_, err = upgrade.New(client).Upgrade(ctx, key, src, davit.WithValues(manifest.Values{"password": "other", "track": "canary"}))
	require.NoError(t, err)
	deployment, err := c.Typed.AppsV1().Deployments(key.Namespace).Get(ctx, "web", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "canary", deployment.Spec.Selector.MatchLabels["track"], "force recreates it")
	secret, err := c.Typed.CoreV1().Secrets(key.Namespace).Get(ctx, "web", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "change-me", string(secret.Data["password"]), "one-off leaves it")

	_, err = install.New(client).Uninstall(ctx, key)
	require.NoError(t, err)
	_, err = c.Typed.CoreV1().ConfigMaps(key.Namespace).Get(ctx, "web", metav1.GetOptions{})
	assert.NoError(t, err, "pruning is disabled for it")
}
