package scenario

import (
	"context"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestApproval(t *testing.T) {
	w := begin(t)
	w.deploy(cm("a", "1"))
	next := w.source(cm("a", "2"))
	reviewed := w.must(w.upgrade(next, davit.WithDryRun(true)))
	assert.Equal(t, release.StatusPending, reviewed.Release.Status)

	no := errors.New("no")
	require.ErrorIs(t, w.fails(w.upgrade(next, davit.WithApproval(func(_ context.Context, p *release.Plan) error {
		assert.Equal(t, reviewed.Plan, p)
		assert.Equal(t, []release.FieldDiff{{Path: "data.v", Live: `"1"`, Wanted: `"2"`}}, p.Changes[0].Diff)
		return no
	}))), no)
	require.ErrorIs(t, w.fails(w.upgrade(w.source(cm("a", "3")), davit.WithPlanDigest(reviewed.Plan.Digest))), release.ErrPlanChanged)
	w.edit("kubectl-edit", "cm/a", "data: {v: edited}")
	require.ErrorIs(t, w.fails(w.upgrade(next, davit.WithPlanDigest(reviewed.Plan.Digest))), release.ErrPlanChanged)
	assert.Equal(t, []release.Status{deployed}, w.statuses())
}
