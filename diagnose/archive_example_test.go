package diagnose_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/davit/davit"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/install"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
)

func ExampleWriteArchive() {
	ctx, key := context.Background(), release.Key{Namespace: "default", Name: "supported"}
	client, err := davit.New(env.Must().Config())
	if err != nil {
		log.Fatal(err)
	}
	src := manifest.YAML([]byte("{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: never-shown}}"))
	if _, err := install.New(client).Install(ctx, key, src); err != nil {
		log.Fatal(err)
	}

	report, err := diagnose.WriteArchive(ctx, client, key, io.Discard)
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range report.Files {
		fmt.Println(name)
	}
	// Output:
	// diagnosis/history.yaml
	// diagnosis/status.yaml
	// diagnosis/events.yaml
	// diagnosis/drift.yaml
	// diagnosis/objects/default/Secret/db.yaml
	// diagnosis/missing.yaml
}
