package backup_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/corpus"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

// The applications register webhooks and API services that never answer, so they get clusters of their own.
func TestCorpusIsRestoredElsewhereAndUpgraded(t *testing.T) {
	corpus.Dir(t)
	source, target := testcluster.New(t), testcluster.New(t)
	corpus.Each(t, source, func(t *testing.T, app corpus.App) {
		ctx := t.Context()
		options := []davit.ClientOption{davit.WithWait(false), davit.WithTimeout(10 * time.Minute), davit.WithLockTTL(time.Minute)}
		s := &site{T: t, cluster: source, client: connect(t, source.Config(), options...), ns: app.Namespace, store: storage.Memory()}
		there := &site{T: t, cluster: target, client: connect(t, target.Config(), options...), ns: app.Namespace, store: storage.Memory()}
		_, err := install.New(s.client).Install(ctx, s.key(), manifest.Path(app.Older))
		require.NoError(t, err)
		if app.Name == "ingress-nginx" {
			testcluster.Eventually(t, "a Job to finish", func() bool { return s.field("job", "ingress-nginx-admission-create", "status.completionTime") != "" })
		}
		info := s.save(backup.Release(s.key()))
		assert.True(t, info.Consistent, info.Warnings)
		s.uninstall()

		var archive bytes.Buffer
		require.NoError(t, s.backup().Export(ctx, &archive))
		_, err = there.backup().Import(ctx, &archive)
		require.NoError(t, err)
		report := there.restore()
		assert.GreaterOrEqual(t, report.Count(backup.Created), info.Objects)
		there.requireNoDrift()
		assert.Equal(t, info.Objects, there.restore().Count(backup.Unchanged))

		if app.Name == "prometheus-adapter" && !there.exists("namespace", "monitoring") { // the newer version moves there
			there.create(nil, "{apiVersion: v1, kind: Namespace, metadata: {name: monitoring}}")
		}
		res, err := upgrade.New(there.client).Upgrade(ctx, s.key(), manifest.Path(app.Newer), davit.WithRecreate(true))
		require.NoError(t, err)
		assert.Equal(t, 2, res.Release.Revision)
		there.requireNoDrift()
		there.uninstall()
	})
}
