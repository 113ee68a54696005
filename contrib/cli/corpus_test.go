package cli_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/internal/testcluster/corpus"
)

func TestCorpus(t *testing.T) {
	t.Parallel()
	corpus.Dir(t)
	// A cluster of its own, since these applications bring webhooks and API services that nothing answers.
	cluster := testcluster.New(t)
	corpus.Each(t, cluster, func(t *testing.T, app corpus.App) {
		u := offline(t).with("--kubeconfig", cluster.Kubeconfig(t), "-n", app.Namespace)
		checker := corpus.NewChecker(t, cluster, app)
		saved := filepath.Join(t.TempDir(), "plan")
		assert.Less(t, len(u.ok("plan", app.Name, app.Older, "--wait=false", "--out", saved).stdout), 32<<10, "a person can read the first plan")
		u.ok("apply", saved)
		checker.Check(t, corpus.Installed)
		u.ok("upgrade", app.Name, app.Newer, "--wait=false", "--force")
		checker.Check(t, corpus.Upgraded)
		u.ok("rollback", app.Name, "--wait=false", "--force")
		checker.Check(t, corpus.RolledBack)
		assert.Equal(t, "1 superseded, 2 superseded, 3 deployed", u.history(app.Name))
		u.ok("uninstall", app.Name, "--wait=false")
		checker.Check(t, corpus.Uninstalled)
		u.fails("there is no release", "history", app.Name)
	})
}
