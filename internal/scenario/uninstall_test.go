package scenario

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

func TestUninstallOfAnOperator(t *testing.T) {
	w := begin(t)
	w.deploy(crd(sizeField), deployment("operator", good), meta(widget("w", "size: 1"), "finalizers: [example.test/cleanup]"))
	err := w.fails(w.uninstall(davit.WithTimeout(5 * time.Second)))
	assert.ErrorContains(t, err, "example.test/cleanup")
	assert.True(t, w.exists("deploy/operator"), "it must stay while its resources need it")

	w.must(w.uninstall(davit.WithEvents(func(e release.Event) {
		if e.State == wait.Terminating && e.Ref.Kind == "Widget" {
			assert.True(t, w.exists("deploy/operator"))
			w.edit("operator", "widgets.$NS.test/w", "metadata: {finalizers: null}")
		}
	})))
	assert.Nil(t, w.get("deploy/operator"))
	assert.Empty(t, w.records())
}

func TestUninstallCanOrphan(t *testing.T) {
	w := begin(t)
	w.deploy(workload("StatefulSet", "db", good))
	w.must(w.uninstall(install.WithPropagation(metav1.DeletePropagationOrphan)))
	assert.Nil(t, w.get("sts/db"))
	assert.Empty(t, w.get("pod/db-0").GetOwnerReferences())
}

func TestRefusedPruneIsFinishedLater(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"), cm("old", "1"))
	lift := w.forbid("DELETE", "old")
	res, err := w.upgrade(w.source(cm("a", "2")), davit.WithAtomic(true))
	assert.ErrorContains(t, err, "/old: ")
	assert.Equal(t, deployed, res.Release.Status)
	assert.Equal(t, []string{"a=2", "old=1"}, w.configs())
	lift()
	w.deploy(cm("a", "2"))
	assert.Equal(t, []string{"a=2"}, w.configs())
	assert.Equal(t, []release.Status{superseded, deployed}, w.statuses())
}

func TestFullQuotaBlocksNeitherAHookNorAnUninstall(t *testing.T) {
	w := begin(t)
	again := hook(job("again", good), "pre-install,pre-upgrade", "")
	w.deploy(cm("a", "1"), again)
	limit := func(name, hard string) {
		w.create("admin", fmt.Sprintf("{apiVersion: v1, kind: ResourceQuota, metadata: {name: %s}, spec: {hard: {%s}}}", name, hard))
		testcluster.Eventually(t, "the quota to count", func() bool { return w.field("quota/"+name, "status.used") != "<nil>" })
	}
	limit("jobs", "count/jobs.batch: 1")
	w.deploy(cm("a", "2"), again)
	limit("secrets", "secrets: 0")
	w.must(w.uninstall())
	assert.Empty(t, w.records())
}
