package davittest_test

import (
	"errors"
	"testing"

	"github.com/davit/davit"
	"github.com/davit/davit/davittest"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

func web(image string) manifest.Source {
	return manifest.YAML([]byte(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "` + image + `"}]}}}}`))
}

func TestBadVersionIsUndone(t *testing.T) {
	t.Parallel()
	c := davittest.New(t)
	c.SetImage("example.com/web:2", davittest.Crashes)
	upgrader := upgrade.New(c.Client, upgrade.WithInstall(true), davit.WithAtomic(true))

	if _, err := upgrader.Upgrade(t.Context(), c.Key("web"), web("example.com/web:1")); err != nil {
		t.Fatal(err)
	}
	_, err := upgrader.Upgrade(t.Context(), c.Key("web"), web("example.com/web:2"))
	if undone, ok := errors.AsType[*release.RollbackError](err); !ok || undone.RollbackErr != nil {
		t.Fatalf("the upgrade was not undone: %v", err)
	}
}

func ExampleNew() {
	_ = func(t *testing.T) { // the body of a test
		c := davittest.New(t)
		c.SetImage("example.com/web:2", davittest.NotFound)
		if _, err := upgrade.New(c.Client, upgrade.WithInstall(true)).Upgrade(t.Context(), c.Key("web"), web("example.com/web:2")); err == nil {
			t.Fatal("an image that cannot be pulled was installed")
		}
	}
}
