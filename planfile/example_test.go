package planfile_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/davit/davit"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/planfile"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/upgrade"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	cluster := must(testcluster.Start(ctx, testcluster.WithoutControllers()))
	defer cluster.Stop()
	upgrader := upgrade.New(must(davit.New(cluster.Config())), upgrade.WithInstall(true))
	secret := make([]byte, 32)
	rand.Read(secret)
	cipher := must(storage.AESGCM(secret))

	src := manifest.YAML([]byte(`{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}`))
	saved, preview, err := upgrader.Plan(ctx, release.Key{Namespace: "default", Name: "db"}, src)
	var file bytes.Buffer
	if err == nil {
		fmt.Println("to review:", preview.Plan)
		err = saved.Write(ctx, &file, cipher)
	}

	// Later, and with no source at hand:
	res := must(upgrader.ApplyPlan(ctx, must(planfile.Read(ctx, must(&file, err), cipher))))
	fmt.Println(res.Release.Key(), res.Release.Status)
	// Output:
	// to review: 1 create
	// default/db deployed
}
