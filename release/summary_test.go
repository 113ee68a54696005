package release_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
)

func ExamplePlan_WriteSummary() {
	in := func(kind, name string) kube.Ref { return kube.Ref{Kind: kind, Namespace: "shop", Name: name} }
	plan := release.Plan{Changes: []release.Change{
		{Ref: in("Service", "web"), Action: release.ActionUnchanged},
		{Ref: in("Deployment", "web"), Action: release.ActionUpdate, Restarts: true, Diff: []release.FieldDiff{{Path: "spec.template.spec.hostname", Live: "a", Wanted: "b"}}},
		{Ref: in("Service", "db"), Action: release.ActionDelete},
		{Ref: in("PersistentVolumeClaim", "db"), Action: release.ActionDelete, LosesData: true},
	}}
	_ = plan.WriteSummary(os.Stdout)
	// Output:
	// - LOSES DATA  PersistentVolumeClaim/shop/db
	// - DELETED     Service/shop/db
	// ~ RESTARTS    Deployment/shop/web
	//   KIND                    UPDATE   DELETE   UNCHANGED
	//   Deployment              1        .        .
	//   PersistentVolumeClaim   .        1        .
	//   Service                 .        1        1
	// ~ Deployment/shop/web: update
	//     spec.template.spec.hostname
	// -     a
	// +     b
	// - Service/shop/db: delete
	// - PersistentVolumeClaim/shop/db: delete
	//   1 update, 2 delete, 1 unchanged
}

func TestASummaryLeavesOutWhatIsLong(t *testing.T) {
	change := func(action release.Action, word string, lines int) release.Change {
		var text []string
		for i := range lines {
			text = append(text, fmt.Sprint(word, i, ";"))
		}
		return release.Change{Ref: kube.Ref{Kind: "K", Name: word}, Action: action, Unverified: "why", Diff: []release.FieldDiff{{Wanted: strings.Join(text, "\n")}}}
	}
	summary := func(changes ...release.Change) string {
		var text strings.Builder
		require.NoError(t, (&release.Plan{Changes: changes, Alerts: []string{"mind"}, Warnings: []string{"mind", "else"}}).WriteSummary(&text))
		assert.True(t, strings.HasPrefix(text.String(), "! mind\n"))
		assert.Equal(t, 2, strings.Count(text.String(), "! "))
		return text.String()
	}
	short := summary(change(release.ActionCreate, "new", 100), change(release.ActionUpdate, "old", 100))
	assert.Regexp(t, "(?s)new99;.*old99;", short)
	assert.NotContains(t, short, "abridged")

	manyNew := summary(change(release.ActionCreate, "new", 5000), change(release.ActionUpdate, "old", 100))
	assert.NotContains(t, manyNew, "new0;")
	assert.Regexp(t, "(?s)K/new: create\n~.*old99;.*for 1 of the new objects: why.*abridged", manyNew)

	assert.Regexp(t, "(?s)old19;\n +... and 280 more lines.*abridged", summary(change(release.ActionUpdate, "old", 300)))
	rolled := change(release.ActionUpdate, "old", 300)
	rolled.Diff = append(rolled.Diff, release.FieldDiff{Path: "spec.containers[name=web].image", Wanted: "web:2"})
	assert.Contains(t, summary(rolled), "web:2")
	wide := change(release.ActionUpdate, "old", 1)
	wide.Diff[0].Wanted = strings.Repeat("é", 1<<20)
	assert.Less(t, len(summary(wide)), 1000)
}
