package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/install"
	"github.com/davit/davit/release"
)

func TestDigestCoversWhatOptionsAdd(t *testing.T) {
	w := begin(t, davit.WithWait(false))
	w.deploy(deployment("web", good))
	scaled := w.source(spec(deployment("web", good), "replicas: 2"))
	dry, restart := davit.WithDryRun(true), davit.WithRestart(true)
	digest := func(res *release.Result, err error) davit.Option {
		return davit.WithPlanDigest(w.must(res, err).Plan.Digest)
	}
	w.traffic.Reset()

	assert.ErrorIs(t, w.fails(w.upgrade(scaled, restart, digest(w.upgrade(scaled, dry)))), release.ErrPlanChanged)
	assert.ErrorIs(t, w.fails(w.upgrade(scaled, digest(w.upgrade(scaled, dry, restart)))), release.ErrPlanChanged)
	assert.ErrorIs(t, w.fails(w.uninstall(digest(w.uninstall(dry, install.WithKeepHistory(true))))), release.ErrPlanChanged)
	assert.ErrorIs(t, w.fails(w.uninstall(digest(w.uninstall(dry, install.WithPropagation(metav1.DeletePropagationOrphan))))), release.ErrPlanChanged)
	assert.Empty(t, w.objectWrites())
	w.must(w.upgrade(scaled, restart, digest(w.upgrade(scaled, dry, restart))))
}
