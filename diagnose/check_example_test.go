package diagnose_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func ExampleCheck() {
	client, err := davit.New(env.Must().Config()) // a test cluster, in place of a kubeconfig
	if err != nil {
		log.Fatal(err)
	}
	src := manifest.YAML([]byte(`{apiVersion: batch/v1, kind: Job, metadata: {name: seed}, spec: {template: {spec: {
  restartPolicy: Never, containers: [{name: seed, image: seed, envFrom: [{secretRef: {name: login}}]}]}}}}`))
	licence := diagnose.WithCheck("licence", func(context.Context, diagnose.CheckInput) ([]diagnose.Finding, error) {
		return []diagnose.Finding{{Warning: true, Problem: "it ends in a week", Remedy: "renew it"}}, nil
	})

	report, err := diagnose.Check(context.Background(), client, release.Key{Namespace: "default", Name: "shop"}, src, licence)
	fmt.Println(report)
	fmt.Println(errors.Is(err, diagnose.ErrCheckFailed))
	// Output:
	// FAIL  references: Job/default/seed: it needs Secret login, which does not exist
	//       Remedy: create it, or add it to the manifests
	// WARN  licence: it ends in a week
	//       Remedy: renew it
	// 1 failure, 1 warning
	// true
}
