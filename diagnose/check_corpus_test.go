package diagnose_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestCorpusPassesAndInstallsWithItsRoles(t *testing.T) {
	t.Parallel()
	corpus.Dir(t)
	// A cluster of its own, since these applications bring webhooks and API services that nothing answers.
	cluster := testcluster.New(t)
	corpus.Each(t, cluster, func(t *testing.T, app corpus.App) {
		admin := checker{T: t, cluster: cluster, key: release.Key{Namespace: app.Namespace, Name: app.Name}}.as(cluster.Config())
		src := manifest.Path(app.Newer)
		report := admin.check(src)
		admin.finds(report)

		user := admin.as(bindUser(t, cluster, app.Name, report.Roles))
		for _, f := range user.check(src).Findings {
			assert.Contains(t, f.Problem, "not fully checked")
		}
		var exempt []wait.Option // nothing here is a load balancer, an API service or an operator
		for _, kind := range []string{"Service", "APIService.apiregistration.k8s.io", "Prometheus.monitoring.coreos.com", "Alertmanager.monitoring.coreos.com"} {
			exempt = append(exempt, wait.WithCheck(schema.ParseGroupKind(kind), wait.Exists))
		}
		user.deploy(src, davit.WithWait(true, exempt...))
		_, err := install.New(user.client).Uninstall(t.Context(), user.key, davit.WithWait(false))
		require.NoError(t, err)
	})
}
