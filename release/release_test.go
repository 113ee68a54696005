package release_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func ExamplePlan_WriteDiff() {
	plan := &release.Plan{Changes: []release.Change{{
		Ref:    kube.Ref{Group: "apps", Kind: "Deployment", Namespace: "shop", Name: "web"},
		Action: release.ActionUpdate, Reason: "it has drifted",
		Diff: []release.FieldDiff{{Path: "spec.replicas", Live: "5", Wanted: "2", Manager: "kubectl-edit"}},
	}}}
	if err := plan.WriteDiff(os.Stdout); err != nil {
		fmt.Println(err)
	}
	// Output:
	// ~ Deployment/shop/web: update (it has drifted)
	//     spec.replicas (set by kubectl-edit)
	// -     5
	// +     2
	//   1 update
}

func ExampleObjectErrors() {
	err := fmt.Errorf("upgrade shop/web: %w", errors.Join(
		&release.ObjectError{Ref: kube.Ref{Kind: "Namespace", Name: "shop"}, Err: release.ErrOwnership},
		&release.ObjectError{Ref: kube.Ref{Kind: "Service", Namespace: "shop", Name: "db"}, Origin: manifest.Origin{File: "db.yaml", Line: 12}, Err: release.ErrImmutable},
	))
	for _, failure := range release.ObjectErrors(err) {
		fmt.Println(failure)
	}
	// Output:
	// Namespace/shop: owned by someone else
	// Service/shop/db (db.yaml:12): an immutable field would change
}

func TestDiffShowsOnlyWhatIsNearAChangeAndNoControlCharacters(t *testing.T) {
	live := "a\nb\nc\nd\ne\nf\ng\nh"
	plan := &release.Plan{
		Changes:  []release.Change{{Action: release.ActionUpdate, Diff: []release.FieldDiff{{Path: "data.file", Live: live, Wanted: strings.Replace(live, "g", "\x1b[2Jg", 1)}}}},
		Warnings: []string{"one\n+ forged"},
	}
	var out strings.Builder
	require.NoError(t, plan.WriteDiff(&out))
	assert.Equal(t, []string{"    data.file", "      e", "      f", "-     g", "+      [2Jg", "      h", "! one + forged", "  1 update", ""}, strings.Split(out.String(), "\n")[1:])
}
