package backup_test

import (
	"context"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/pkg/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit"
	"github.com/davit/davit/backup"
	"github.com/davit/davit/release"
)

func TestRestoreHonoursApprovalAndDigest(t *testing.T) {
	s := newSite(t)
	s.create(nil, configMap("changed", "saved"), configMap("gone", "saved"), "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: hunter2}}")
	s.save(backup.Kinds(s.ns, "", "cm", "secret"))
	overwrite, no := backup.WithOverwrite(true), errors.New("no")
	refuse := davit.WithApproval(func(context.Context, *release.Plan) error { return no })
	s.restore(overwrite, refuse) // there is nothing to ask about
	s.remove("cm", "gone")
	s.remove("secret", "s")
	s.patch("cm", "changed", `{"data":{"value":"live"}}`)

	restore := func(opts ...backup.RestoreOption) error {
		_, err := s.backup().Restore(t.Context(), opts...)
		return err
	}
	require.ErrorIs(t, restore(overwrite, davit.WithApproval(func(_ context.Context, p *release.Plan) error {
		var diff strings.Builder
		require.NoError(t, p.WriteDiff(&diff))
		assert.Equal(t, []int{2, 1}, []int{p.Count(release.ActionCreate), p.Count(release.ActionUpdate)})
		assert.Contains(t, diff.String(), "live")
		assert.NotContains(t, diff.String(), base64.StdEncoding.EncodeToString([]byte("hunter2")))
		return no
	})), no)
	require.ErrorIs(t, restore(overwrite, davit.WithPlanDigest(s.restore(davit.WithDryRun(true)).Digest)), release.ErrPlanChanged)
	reviewed := davit.WithPlanDigest(s.restore(overwrite, davit.WithDryRun(true)).Digest)
	s.patch("cm", "changed", `{"data":{"value":"edited"}}`)
	require.ErrorIs(t, restore(overwrite, reviewed), release.ErrPlanChanged)
	assert.False(t, s.exists("cm", "gone"))

	require.ErrorIs(t, restore(overwrite, davit.WithApproval(func(context.Context, *release.Plan) error {
		s.patch("cm", "changed", `{"data":{"value":"meanwhile"}}`)
		return nil
	})), release.ErrPlanChanged)
	assert.Equal(t, "meanwhile", s.field("cm", "changed", "data.value"))
	s.restore(overwrite, davit.WithPlanDigest(s.restore(overwrite, davit.WithDryRun(true)).Digest))
	assert.Equal(t, "saved", s.field("cm", "changed", "data.value"))
}
