package plan

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/opt"
	"github.com/davit/davit/internal/record"
	"github.com/davit/davit/release"
)

const config = `{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {v: "1"}}`

func annotated(doc, annotations string) string {
	return strings.Replace(doc, "metadata: {", "metadata: {annotations: {"+annotations+"}, ", 1)
}

func TestWantedObjects(t *testing.T) {
	const (
		same, other = "same", "other"
		dying       = ours + `, deletionTimestamp: "2024-01-01T00:00:00Z"`
		strangers   = "uid: u-3, managedFields: [{manager: kubectl-create}]"
		expiring    = "{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {ttlSecondsAfterFinished: 0}}"
	)
	for _, c := range []struct {
		name, doc, live, digest, fingerprint string
		adoption                             release.Adoption
		action                               release.Action
		doubt                                bool
		refusal                              string
	}{
		{name: "new", action: release.ActionCreate},
		{name: "as recorded", live: ours, digest: same, fingerprint: same, action: release.ActionUnchanged},
		{name: "touched", live: ours, digest: same, fingerprint: other, action: release.ActionUpdate, doubt: true},
		{name: "no fingerprint", live: ours, digest: same, action: release.ActionUpdate, doubt: true},
		{name: "after a failed attempt", live: ours, fingerprint: same, action: release.ActionUpdate, doubt: true},
		{name: "changed", live: ours, digest: other, fingerprint: same, action: release.ActionUpdate},
		{name: "being deleted", live: dying, digest: same, action: release.ActionCreate},
		{name: "create-only", doc: annotated(config, `davit.dev/create-only: "true"`), live: ours, digest: other, action: release.ActionUnchanged},
		{name: "expired", doc: expiring, digest: same, action: release.ActionUnchanged},
		{name: "expired and changed", doc: expiring, digest: other, action: release.ActionCreate},
		{name: "a stranger's", live: strangers, action: release.ActionAdopt, refusal: "is managed by kubectl-create: rename it, or allow the adoption of unowned objects"},
		{name: "a stranger's, allowed", live: strangers, adoption: release.AdoptUnowned, action: release.ActionAdopt},
		{name: "copied labels", live: "uid: u-3, " + ourLabels, action: release.ActionAdopt, refusal: "was not made by this release"},
		{name: "a rival's", live: rivals, adoption: release.AdoptUnowned, action: release.ActionAdopt, refusal: "belongs to release shop/other: rename it, or allow the adoption of all objects"},
		{name: "a rival's, allowed", live: rivals, adoption: release.AdoptAll, action: release.ActionAdopt},
		{name: "the default account", doc: "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}", live: strangers, action: release.ActionAdopt},
		{
			name: "written through stringData", doc: "{apiVersion: v1, kind: Secret, metadata: {name: s}}", digest: same, fingerprint: same, action: release.ActionUpdate, doubt: true,
			live: strings.Replace(ours, "managedFields: [", `managedFields: [{manager: other, operation: Apply, fieldsV1: {"f:stringData": {"f:v": {}}}}, `, 1),
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			r, s := rules(func(o *opt.Planning) { o.Adoption = c.adoption }), wanted(t, cmp.Or(c.doc, config), c.live)
			s.Entry.Digest, s.Entry.Fingerprint = c.digest, c.fingerprint
			if c.digest == same {
				s.Entry.Digest = s.Want.Digest
			}
			if c.fingerprint == same {
				s.Entry.Fingerprint = r.Fingerprint(s.Live)
			}
			if err := r.decideWanted(&s.Step); c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, release.ErrOwnership)
				assert.ErrorContains(t, err, c.refusal)
			}
			assert.Equal(t, c.action, s.Action)
			assert.Equal(t, c.doubt, s.Doubt)
		})
	}
}

func TestWhatIsSpared(t *testing.T) {
	loss := func(kinds ...string) func(*opt.Planning) {
		return func(o *opt.Planning) { o.AllowDataLoss, o.DataLossKinds = true, kinds }
	}
	for _, c := range []struct {
		name, id, live string
		entry          record.Entry
		options        func(*opt.Planning)
		why            string
	}{
		{name: "ours", id: "ConfigMap/a", live: ours},
		{name: "by its UID alone", id: "ConfigMap/a", live: "uid: u-1", entry: record.Entry{UID: "u-1"}},
		{name: "replaced", id: "ConfigMap/a", live: "uid: u-3", entry: record.Entry{UID: "u-1"}, why: "no longer ours"},
		{name: "taken by a rival", id: "ConfigMap/a", live: rivals, entry: record.Entry{UID: "u-2"}, why: "shop/other"},
		{
			name: "half restored", id: "ConfigMap/a", entry: record.Entry{UID: "saved"},
			live: "uid: u-3, " + ourLabels + `, managedFields: [{manager: davit-restore, operation: Update, fieldsV1: {"f:metadata": {"f:labels": {"f:davit.dev/release": {}}}}}]`,
		},
		{name: "forgotten", id: "ConfigMap/a", live: ours, options: func(o *opt.Planning) { o.KeepObjects = true }, why: "only forgotten"},
		{name: "adopted by a failed run", id: "ConfigMap/a", live: ours, entry: record.Entry{Adopted: true}, why: "existed before"},
		{name: "marked", id: "ConfigMap/a", live: ours + ", annotations: {argocd.argoproj.io/sync-options: 'Replace=true, Prune=false'}", options: loss(), why: "argocd"},
		{name: "marked in its manifest", id: "ConfigMap/a", live: ours, entry: record.Entry{Keep: true}, why: "its manifest"},
		{name: "a claim", id: "PersistentVolumeClaim/a", live: ours, why: "would lose data"},
		{name: "a claim, where only CRDs may go", id: "PersistentVolumeClaim/a", live: ours, options: loss(object.CRD), why: "would lose data"},
		{name: "a claim that may go", id: "PersistentVolumeClaim/a", live: ours, options: loss(object.Claim)},
		{name: "a custom kind of that name", id: "PersistentVolumeClaim.shop.test/a", live: ours},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := dropped(t, c.id, c.live)
			s.Entry = c.entry
			why := rules(c.options).Spare(&s.Step)
			assert.Contains(t, why, c.why)
			assert.Equal(t, c.why == "", why == "", why)
		})
	}
}

func TestScope(t *testing.T) {
	history := func(status release.Status, digest string) record.Release {
		return record.Release{Revisions: []record.Revision{{Number: 1, Status: string(status), Digest: digest, Description: "first"}}}
	}
	deployed := history(release.StatusDeployed, "same")
	for _, c := range []struct {
		name      string
		operation release.Operation
		state     record.Release
		options   func(*opt.Planning)
		want      Scope
	}{
		{name: "first", want: Revise},
		{name: "unchanged", state: deployed, want: Mend},
		{name: "changed", state: history(release.StatusDeployed, "other"), want: Revise},
		{name: "after a failure", state: history(release.StatusFailed, "same"), want: Revise},
		{name: "restart", state: deployed, options: func(o *opt.Planning) { o.Restart = true }, want: Revise},
		{name: "the same description", state: deployed, options: func(o *opt.Planning) { o.Description = "first" }, want: Mend},
		{name: "annotations", state: deployed, options: func(o *opt.Planning) { o.Annotations = map[string]string{"a": "b"} }, want: Relabel},
		{name: "uninstall", operation: release.OperationUninstall, state: deployed, want: Revise},
		{name: "uninstall of nothing", operation: release.OperationUninstall, want: Mend},
		{name: "uninstall of a history", operation: release.OperationUninstall, state: history(release.StatusUninstalled, ""), want: Refresh},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := &draft{Plan: Plan{Rules: rules(c.options), Operation: c.operation, State: c.state, Rendering: &object.Rendering{Digest: "same"}}}
			require.NoError(t, d.describe())
			assert.Equal(t, c.want, d.Scope)
		})
	}
}
